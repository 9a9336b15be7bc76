target_sources(dimkey_tests PRIVATE
  cable.cc chaos_test.cc chunks_test.cc cluster.cc move_test.cc outage_test.cc sharing_test.cc)
