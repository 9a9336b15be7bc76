add_library(dimkey_client STATIC client.cc connection.cc split.cc)
target_link_libraries(dimkey_client PUBLIC dimkey_core dimkey_grpc)

add_library(dimkey_tables STATIC
  tables/csv_marks.cc tables/csv_reader.cc tables/csv_scanner.cc tables/draft_schema.cc
  tables/load_facts.cc tables/output_file.cc tables/text_source.cc tables/upsert_file.cc)
target_link_libraries(dimkey_tables PUBLIC dimkey_client PRIVATE ICU::uc hwy::hwy)

add_library(dimkey_cli STATIC
  cli/change_commands.cc cli/cli.cc cli/console.cc cli/flags.cc cli/json.cc cli/read_commands.cc
  cli/report_commands.cc)
target_link_libraries(dimkey_cli
  PUBLIC dimkey_tables
  PRIVATE dimkey_server CLI11::CLI11 ICU::uc nlohmann_json::nlohmann_json)

# The first includes itself; the second has a large library to itself.
set_source_files_properties(tables/csv_marks.cc cli/flags.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(dimkey cli/main.cc)
target_link_libraries(dimkey PRIVATE dimkey_cli)
