# The benchmarks: ./dev bench. docs/performance.md describes them.

bench() {
  install "${build_packages[@]}" "${test_packages[@]}" openssl
  # The benchmark starts its own; the package's daemon is not needed.
  command -v redis-server >/dev/null || install redis-server
  configure build -DDIMKEY_TESTS=ON
  compile build dimkey_bench
  python_environment
  pip install -q pygrametl
  # dbt pins libraries that the package shares, so it stands apart. From 1.12 on, installing it
  # also downloads a program from outside PyPI.
  if [ ! -x build/dbt/bin/dbt ]; then
    python -m venv build/dbt
    build/dbt/bin/pip install -q 'dbt-core<1.12' dbt-duckdb
  fi
  PYTHONPATH=bench python -m suite "$@"
}
