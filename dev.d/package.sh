# What users install: ./dev build deb and ./dev test package.

build_deb() {
  build
  install dpkg-dev file
  cpack --config build/CPackConfig.cmake -B build
}

# test_package [PYTEST ARGUMENT]...
test_package() {
  build
  install dpkg-dev file git systemd
  python_environment
  pytest -q -p no:cacheprovider tests/package "$@"
}
