pkg_check_modules(hiredis REQUIRED IMPORTED_TARGET hiredis)
add_executable(dimkey_bench dimension.cc facts.cc lookup.cc main.cc)
target_link_libraries(dimkey_bench PRIVATE dimkey_client dimkey_process PkgConfig::hiredis)
