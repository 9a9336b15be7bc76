pkg_check_modules(libpq REQUIRED libpq)

add_library(dimkey_postgres STATIC session.cc)
target_include_directories(dimkey_postgres SYSTEM PRIVATE ${libpq_INCLUDE_DIRS})
target_link_libraries(dimkey_postgres PUBLIC dimkey_core PRIVATE ${CMAKE_DL_LIBS})
