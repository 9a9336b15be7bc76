# `cpack` makes two Debian packages: dimkey, and libdimkey-dev for C++ loaders.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The dimkey authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "turns business keys into surrogate keys")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_DEBIAN_PROGRAMS_PACKAGE_NAME dimkey)
set(CPACK_DEBIAN_PROGRAMS_DESCRIPTION "The dimkeyd service, the dimkey command and the protos.")
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SHLIBDEPS ON)
# libpq is loaded at run time, so dpkg does not see it.
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_DEPENDS "ca-certificates, libpq5, passwd, tzdata")
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_CONTROL_EXTRA
    ${PROJECT_SOURCE_DIR}/packaging/postinst ${PROJECT_SOURCE_DIR}/packaging/prerm)

set(CPACK_DEBIAN_CLIENT_PACKAGE_NAME libdimkey-dev)
set(CPACK_DEBIAN_CLIENT_DESCRIPTION "The C++ client, for find_package(dimkey).")
set(CPACK_DEBIAN_CLIENT_PACKAGE_SECTION libdevel)
# gRPC's CMake files look for its plug-ins, c-ares, RE2, OpenSSL and zlib.
string(JOIN ", " CPACK_DEBIAN_CLIENT_PACKAGE_DEPENDS
       libabsl-dev libc-ares-dev libgrpc++-dev libicu-dev libprotobuf-dev libre2-dev
       libsimdjson-dev libssl-dev libxxhash-dev libyaml-cpp-dev pkg-config protobuf-compiler-grpc
       zlib1g-dev)

include(CPack)
