#pragma once

#include <arpa/inet.h>

#include "core/base.h"

namespace dimkey {

// Whether HOST:PORT is sure to be on this machine.
inline bool IsLoopback(string_view address) {
  const std::string host(address.substr(0, address.rfind(':')));
  in_addr v4{};
  if (inet_pton(AF_INET, host.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  return host == "localhost" || host == "[::1]";
}

}  // namespace dimkey
