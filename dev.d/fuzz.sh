# ./dev fuzz [csv|time|request] [SECONDS] [LIBFUZZER FLAG]...
# Runs one target or all three, for a minute each by default. Each one's corpus, and any input that
# breaks it, stay in build/fuzz/NAME.
fuzz() {
  local names=(csv time request) seconds=60 name
  if [[ ${1:-} =~ ^[a-z]+$ ]]; then names=("$1") && shift; fi
  if [[ ${1:-} =~ ^[0-9]+$ ]]; then seconds=$1 && shift; fi
  install "${build_packages[@]}" "${test_packages[@]}" "clang-$clang" "libclang-rt-$clang-dev" \
    "llvm-$clang" # The last turns addresses into names in reports.
  configure build/fuzz -DDIMKEY_TESTS=ON -DDIMKEY_SANITIZE=address,undefined \
    -DCMAKE_C_COMPILER="clang-$clang" -DCMAKE_CXX_COMPILER="clang++-$clang" \
    -DCMAKE_CXX_FLAGS='-fsanitize=fuzzer-no-link -Wno-unknown-warning-option'
  compile build/fuzz "${names[@]/#/fuzz_}"

  # The request target's stores sync every write, so they live in memory.
  scratch=$(mktemp -d -p /dev/shm)
  trap 'rm -rf "$scratch"' EXIT
  for name in "${names[@]}"; do
    local flags=(-max_total_time="$seconds" -max_len=1024 -timeout=20 -print_funcs=0)
    [ ! -f "tests/fuzz/$name.dict" ] || flags+=(-dict="tests/fuzz/$name.dict")
    mkdir -p "build/fuzz/$name/corpus"
    TMPDIR=$scratch "build/fuzz/bin/fuzz_$name" "${flags[@]}" \
      -artifact_prefix="build/fuzz/$name/" "$@" "build/fuzz/$name/corpus"
  done
}
