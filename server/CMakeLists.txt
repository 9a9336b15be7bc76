find_package(OpenSSL REQUIRED)

add_library(dimkey_server STATIC
  access.cc gate.cc health.cc log.cc metrics.cc request_size.cc server.cc service.cc
  service_reads.cc service_routes.cc tls.cc)
target_link_libraries(dimkey_server
  PUBLIC dimkey_storage gRPC::grpc++ prometheus-cpp::core spdlog::spdlog
  PRIVATE nlohmann_json::nlohmann_json OpenSSL::SSL)

add_executable(dimkeyd main.cc)
target_link_libraries(dimkeyd PRIVATE dimkey_server gRPC::grpc++_reflection prometheus-cpp::pull
                                      CLI11::CLI11 ${allocator})
