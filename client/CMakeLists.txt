add_library(dimkey_client STATIC client.cc connection.cc split.cc)
target_link_libraries(dimkey_client PUBLIC dimkey_core dimkey_grpc)

add_subdirectory(tables)
add_subdirectory(cli)
