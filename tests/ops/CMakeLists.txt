find_package(OpenSSL REQUIRED)

target_sources(dimkey_tests PRIVATE
  access_test.cc backup_test.cc erase_test.cc fault_test.cc faulty_disk.cc overload_test.cc
  soak_test.cc support.cc tls_test.cc workload.cc)
target_link_libraries(dimkey_tests PRIVATE OpenSSL::Crypto ${rocksdb})
