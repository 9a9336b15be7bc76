#pragma once

#include <filesystem>

#include "core/time.h"

namespace rocksdb {
class Env;
}

namespace dimkey {

// The garbage log keeps at most this much, and nothing older.
struct GarbageRetention {
  uint64_t bytes = uint64_t{1} << 30;
  Micros age = 30 * kDay;
};

struct StoreOptions {
  std::filesystem::path directory;
  bool create = true;  // If the directory has no store.
  // For key indexes. A dimension that does not fit is answered from disk.
  size_t cache_bytes = size_t{2} << 30;
  // Index every dimension from the start, as a server should, and not only those in heavy use.
  bool warm = true;
  GarbageRetention garbage;
  rocksdb::Env* env = nullptr;  // For tests that fake a failing disk.
};

}  // namespace dimkey
