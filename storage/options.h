#pragma once

#include <chrono>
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

struct PostgresOptions {
  std::string url;  // If set, the store is there, and the directory is one replica's cache of it.
  // After this much silence a replica gives up on PostgreSQL, and PostgreSQL frees its locks.
  std::chrono::seconds timeout{10};
  bool join = false;  // UNAVAILABLE, and no new store, if PostgreSQL has none.
};

struct StoreOptions {
  std::filesystem::path directory;
  bool create = true;  // If the directory has no store.
  // For key indexes. A dimension that does not fit is answered from disk.
  size_t cache_bytes = size_t{2} << 30;
  // Index every dimension from the start, as a server should, and not only those in heavy use.
  bool warm = true;
  GarbageRetention garbage;
  PostgresOptions postgres;
  rocksdb::Env* env = nullptr;  // For tests that fake a failing disk.
};

}  // namespace dimkey
