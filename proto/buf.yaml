version: v2
lint:
  use: [STANDARD]
  ignore_only:
    # The disk format's version is a number in the store, not a package name.
    PACKAGE_VERSION_SUFFIX: [dimkey/disk]
