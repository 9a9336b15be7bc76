// The RocksDB side of a Database, for the files that implement it.
#pragma once

#include <rocksdb/db.h>

#include <atomic>

#include "storage/database.h"
#include "storage/fair_mutex.h"
#include "storage/witness.h"

namespace dimkey {

// Never there, so that deleting it is a write that changes nothing. It sorts next to what most
// commits write, so that it does not widen a table file's range over the blocks or the entries.
inline constexpr char kNoKey[] = "m";

struct Database::Handles {
  ~Handles() {
    for (rocksdb::ColumnFamilyHandle* family : families) db->DestroyColumnFamilyHandle(family);
  }
  rocksdb::ColumnFamilyHandle* operator[](Family family) const {
    return families[static_cast<size_t>(family)];
  }

  absl::Status Flush() const;
  bool HasUnflushedWrites() const;

  // RocksDB has met an error, and takes no write until it is told to resume.
  std::atomic<bool> stopped{false};
  std::atomic<bool> cannot_resume{false};
  // Once resumed, RocksDB 7 aborts at an ingestion, and does not wait for a flush.
  std::atomic<bool> resumed{false};
  std::unique_ptr<rocksdb::DB> db;
  std::vector<rocksdb::ColumnFamilyHandle*> families;
  Witness witness;
  // Free space that commits leave for compactions, and for opening the store again.
  uint64_t spare_bytes = 0;
  // Before RocksDB 7.10, a file ingested past unflushed writes could be put in the wrong order.
  // Writes share this; an ingestion holds it alone, and flushes first.
  FairMutex gate;
  std::atomic<uint64_t> next_file{0};
};

absl::Status FromRocks(const rocksdb::Status& status);

}  // namespace dimkey
