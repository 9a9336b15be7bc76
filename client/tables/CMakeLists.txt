add_library(dimkey_tables STATIC
  csv_marks.cc csv_reader.cc csv_scanner.cc draft_schema.cc
  load_facts.cc output_file.cc text_source.cc upsert_file.cc)
target_link_libraries(dimkey_tables PUBLIC dimkey_client PRIVATE ICU::uc hwy::hwy)

# It includes itself.
set_source_files_properties(csv_marks.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
