// libpq, loaded when it is first needed. With the Kerberos, LDAP and GnuTLS that it brings, it
// would add half again to the time that every command takes to start.
#pragma once

#include <dlfcn.h>
#include <libpq-fe.h>

#include "core/base.h"

namespace dimkey {

inline const absl::StatusOr<void*>& Libpq() {
  static const auto& library = *new absl::StatusOr<void*>([]() -> absl::StatusOr<void*> {
    if (void* const handle = dlopen("libpq.so.5", RTLD_LAZY)) return handle;
    return Refused("PostgreSQL needs its client library, libpq5: ", dlerror());
  }());
  return library;
}

}  // namespace dimkey

// PQ(status) is PQstatus. REQUIRES: Libpq().ok().
#define PQ(name)                                                    \
  [] {                                                              \
    static void* const found = dlsym(*dimkey::Libpq(), "PQ" #name); \
    return reinterpret_cast<decltype(&PQ##name)>(found);            \
  }()
