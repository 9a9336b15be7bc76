set(out ${CMAKE_CURRENT_BINARY_DIR})
set(names v1/schema v1/column v1/lookup v1/watermark v1/load v1/garbage v1/export v1/admin
          v1/service disk/delta disk/disk)
list(TRANSFORM names PREPEND dimkey/)
list(TRANSFORM names APPEND .proto OUTPUT_VARIABLE protos)
list(TRANSFORM names PREPEND ${out}/)
list(TRANSFORM names APPEND .pb.cc OUTPUT_VARIABLE messages)
list(TRANSFORM names APPEND .pb.h OUTPUT_VARIABLE headers)
set(service ${out}/dimkey/v1/service.grpc.pb)

add_custom_command(
  OUTPUT ${messages} ${headers} ${service}.cc ${service}.h
  COMMAND protobuf::protoc --experimental_allow_proto3_optional -I. --cpp_out=${out} ${protos}
  COMMAND protobuf::protoc --experimental_allow_proto3_optional -I. --grpc_out=${out}
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> dimkey/v1/service.proto
  DEPENDS ${protos}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
add_custom_target(dimkey_generated DEPENDS ${messages} ${headers} ${service}.cc ${service}.h)

add_library(dimkey_messages STATIC ${messages})
target_include_directories(dimkey_messages SYSTEM PUBLIC ${out})
target_link_libraries(dimkey_messages PUBLIC protobuf::libprotobuf)

add_library(dimkey_grpc STATIC ${service}.cc)
target_link_libraries(dimkey_grpc PUBLIC dimkey_messages gRPC::grpc++)

foreach(target dimkey_messages dimkey_grpc)
  add_dependencies(${target} dimkey_generated)
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(${target} PRIVATE -w)
endforeach()
