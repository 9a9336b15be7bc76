# The Python package: ./dev test python, ./dev lint python and ./dev bench python.

# Makes build/venv with the package in it, and puts that and the programs first on the PATH.
python_environment() {
  local venv=$PWD/build/venv package=client/python state
  if [ ! -x "$venv/bin/pip" ]; then
    install python3 python3-venv
    python3 -m venv "$venv"
  fi
  export PATH="$venv/bin:$PWD/build/bin:$PATH" PIP_DISABLE_PIP_VERSION_CHECK=1
  state=$(cat $package/{pyproject.toml,hatch_build.py,requirements-dev.txt} proto/dimkey/v1/* | cksum)
  if [ ! -d $package/src/dimkey/v1 ] || [ "$state" != "$(cat "$venv/state" 2>/dev/null)" ]; then
    echo "dev: installing the Python package and its tools into build/venv" >&2
    pip install -q -r $package/requirements-dev.txt -e $package
    echo "$state" >"$venv/state"
  fi
}

# test_python [PYTEST ARGUMENT]...
test_python() {
  build
  install openssl postgresql protobuf-compiler-grpc-java-plugin libprotobuf-java libgrpc-java libguava-java \
    libnetty-java libperfmark-java libgeronimo-annotation-1.3-spec-java
  # Spark runs on Java, and so does the loader in examples/java.
  command -v javac >/dev/null || install default-jdk-headless
  python_environment
  (cd client/python && pytest -q "$@")
}

# lint_python [--fix]
lint_python() {
  python_environment
  if [ "${1:-}" = --fix ]; then ruff check -q --fix-only && ruff format -q; fi
  ruff format --check
  ruff check
  mypy
}

bench_python() {
  build
  command -v redis-server >/dev/null || install redis-server
  python_environment
  python bench/python.py "$@"
}
