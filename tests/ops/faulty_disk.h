// A disk, as RocksDB sees it, that can lose power or fill up. After kill -9 the kernel still writes
// what was not synced, so only this can show that a sync is missing.
#pragma once

#include <rocksdb/env.h>

#include <memory>
#include <random>

namespace dimkey {

// Thread-safe. It must outlive the databases that use it.
class FaultyDisk {
 public:
  // A disk that `ignores_syncs` does to the write-ahead logs what turning sync off would.
  explicit FaultyDisk(bool ignores_syncs = false);

  rocksdb::Env* env() const { return env_.get(); }

  // After this many more changes to files or directories, all fail and have no effect.
  void CutPowerAfter(int changes);
  bool has_power() const;
  // Takes back what was not synced: the end of each file and the last changes to each directory,
  // from a random point on. REQUIRES: the databases are closed.
  void LoseUnsynced(std::mt19937& random);

  // Appends fail with ENOSPC once this many more bytes are written. Free space is as `admitted`.
  void Fill(size_t bytes, bool admitted);
  void Free() { Fill(SIZE_MAX, false); }

 private:
  class Files;

  std::shared_ptr<Files> files_;
  std::unique_ptr<rocksdb::Env> env_;
};

}  // namespace dimkey
