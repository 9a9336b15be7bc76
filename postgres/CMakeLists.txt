pkg_check_modules(libpq REQUIRED IMPORTED_TARGET GLOBAL libpq)

add_library(dimkey_postgres STATIC session.cc)
target_link_libraries(dimkey_postgres PUBLIC dimkey_core PRIVATE PkgConfig::libpq)
