add_library(dimkey_server STATIC log.cc metrics.cc server.cc service.cc)
target_link_libraries(dimkey_server
  PUBLIC dimkey_storage dimkey_grpc prometheus-cpp::core spdlog::spdlog
  PRIVATE nlohmann_json::nlohmann_json)

add_executable(dimkeyd main.cc)
target_link_libraries(dimkeyd PRIVATE dimkey_server gRPC::grpc++_reflection prometheus-cpp::pull
                                      CLI11::CLI11)
