// The part of the command line that admin_options.h declares.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace dimkey {

struct AdminFlags {
  std::string data;
  std::string server;
  std::optional<uint64_t> cache_memory;
};

}  // namespace dimkey
