// Backups of a store, and restoring one.
//
// A backup directory has a BackupSeries for each of the two databases. A backup of the dimensions
// is made last, and its label is the number of the garbage's that goes with it.
#pragma once

#include <atomic>
#include <filesystem>

#include "dimkey/v1/admin.pb.h"
#include "storage/store.h"

namespace dimkey {

// Thread-safe.
class Backups {
 public:
  // Backup directories go in `root`. If that is empty, there can be none.
  Backups(Store& store, std::filesystem::path root);

  absl::Status Add(const v1::CreateBackupRequest& request, v1::CreateBackupResponse& response);

  bool enabled() const { return !root_.empty(); }
  // When this store's latest backup in the root was made, in seconds since 1970, or 0.
  int64_t latest_time() const;

 private:
  Store& store_;
  const std::filesystem::path root_;
  mutable std::once_flag listed_;
  mutable std::atomic<int64_t> latest_time_{0};
};

// Makes a store, where `options` say and none is yet, from the backup with this number, or for 0
// the latest. The store has a new identity and holds its keys.
absl::StatusOr<v1::Backup> Restore(const std::filesystem::path& backups, uint32_t id,
                                   const StoreOptions& options, const v1::LoadInfo& load);

}  // namespace dimkey
