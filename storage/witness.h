// RocksDB takes a log that ends early for one that a crash cut short, and opens without its last
// commits. Damage can look just the same, and would rewind the key counter. This tells them apart.
#pragma once

#include <filesystem>

#include "core/base.h"

namespace dimkey {

// A small file beside a database, with a sequence number that the database is known to have synced.
// The file itself is never synced: after a power loss it may say too little, but never too much.
class Witness {
 public:
  Witness() = default;
  Witness(const Witness&) = delete;
  ~Witness();

  // For before the database opens. DATA_LOSS if its list of files is missing or ends early.
  absl::Status Open(const std::filesystem::path& directory);
  // DATA_LOSS if the opened database ends before the recorded number.
  absl::Status Check(uint64_t sequence) const;
  // Thread-safe.
  absl::Status Record(uint64_t sequence) const;

 private:
  int file_ = -1;
  uint64_t recorded_ = 0;
};

}  // namespace dimkey
