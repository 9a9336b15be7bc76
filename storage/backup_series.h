// The numbered backups of one Database, in one directory. They share the files that they have in
// common, and every file has a checksum.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "storage/database.h"

namespace rocksdb {
class BackupEngine;
}

namespace dimkey {

// For one thread, and one process.
class BackupSeries {
 public:
  struct Entry {
    uint32_t id;
    int64_t time;  // Seconds since 1970.
    uint64_t bytes;
    std::string label;
  };

  static absl::StatusOr<BackupSeries> Open(const std::filesystem::path& directory);

  // Oldest first. Leaves out those that are plainly damaged.
  std::vector<Entry> List() const;
  // Checks all of `database`, copies it, and reads the copy back. On failure nothing is added.
  // REQUIRES: nothing writes to `database`.
  absl::StatusOr<Entry> Add(Database& database, const std::string& label);
  absl::Status Remove(uint32_t id);

  // These write nothing in `directory`. One that is plainly damaged is listed with only its id.
  static absl::StatusOr<std::vector<Entry>> List(const std::filesystem::path& directory);
  // DATA_LOSS if a file does not match its checksum.
  static absl::Status Restore(const std::filesystem::path& directory, uint32_t id,
                              const std::filesystem::path& database);

 private:
  std::shared_ptr<rocksdb::BackupEngine> engine_;
};

}  // namespace dimkey
