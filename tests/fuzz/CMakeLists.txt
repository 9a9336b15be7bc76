# libFuzzer targets, built and run by `./dev fuzz`.
function(dimkey_fuzzer name)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}_fuzzer.cc ${ARGN})
  target_link_libraries(fuzz_${name} PRIVATE dimkey_core)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

dimkey_fuzzer(time)

# The scanner's own two files spare this target a build of the whole client.
set(tables ${PROJECT_SOURCE_DIR}/client/tables)
dimkey_fuzzer(csv ${tables}/csv_marks.cc ${tables}/csv_scanner.cc)
set_source_files_properties(${tables}/csv_marks.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(fuzz_csv PRIVATE csv hwy::hwy)

dimkey_fuzzer(request request_mutator.cc)
target_link_libraries(fuzz_request PRIVATE dimkey_grpc dimkey_server)
