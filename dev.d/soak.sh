# The long forms of the tests in tests/ops.

run_long_test() {
  install "${build_packages[@]}" "${test_packages[@]}"
  configure build -DDIMKEY_TESTS=ON
  compile build dimkey_tests
  build/bin/dimkey_tests --gtest_filter="$1"
}

# soak [SECONDS]
soak() {
  DIMKEY_SOAK_SECONDS=${1:-600} run_long_test 'Soak.*'
}

test_faults() {
  DIMKEY_KILLS=200 DIMKEY_POWER_LOSSES=1000 DIMKEY_FULL_DISKS=200 DIMKEY_DAMAGE_ROUNDS=25 \
    run_long_test 'Faults.*'
}
