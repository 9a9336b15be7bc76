add_library(dimkey_cli STATIC
  admin_commands.cc backend.cc change_commands.cc cli.cc console.cc flags.cc garbage_command.cc
  garbage_page.cc json.cc
  read_commands.cc report_commands.cc)
target_link_libraries(dimkey_cli
  PUBLIC dimkey_tables
  PRIVATE dimkey_server CLI11::CLI11 ICU::uc nlohmann_json::nlohmann_json)
set_target_properties(dimkey_cli PROPERTIES UNITY_BUILD_BATCH_SIZE 16)
# It has a large library to itself.
set_source_files_properties(flags.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(dimkey main.cc)
target_link_libraries(dimkey PRIVATE dimkey_cli ${allocator})
