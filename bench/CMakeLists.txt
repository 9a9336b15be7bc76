pkg_check_modules(hiredis REQUIRED IMPORTED_TARGET hiredis)
add_executable(dimkey_bench api.cc growth.cc lookup.cc main.cc replicas.cc)
target_link_libraries(dimkey_bench PRIVATE dimkey_tables dimkey_process PkgConfig::hiredis)
