// The ordered, durable log of misses. It has a database of its own, so that a miss's sync never
// waits behind a large dimension load.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "core/time.h"
#include "dimkey/disk/disk.pb.h"
#include "dimkey/v1/service.pb.h"
#include "storage/database.h"
#include "storage/garbage_corrections.h"
#include "storage/options.h"
#include "storage/replica/turn.h"

namespace dimkey {

// Thread-safe.
class GarbageLog {
 public:
  using Describer =
      absl::FunctionRef<absl::StatusOr<disk::GarbageEntry>(std::span<const uint32_t>)>;
  // Gets an entry and its first record's offset. Returns whether to go on.
  using EntryVisitor = absl::FunctionRef<absl::StatusOr<bool>(uint64_t, const disk::GarbageEntry&)>;

  static absl::StatusOr<std::unique_ptr<GarbageLog>> Open(const std::filesystem::path& path,
                                                          GarbageRetention retention,
                                                          rocksdb::Env* env = nullptr);
  ~GarbageLog();

  // From now on, trims in the background. Call it once.
  void KeepTrimmed() { trimmer_ = std::thread(&GarbageLog::TrimInBackground, this); }
  // Applies other replicas' commits.
  absl::Status Follow(StreamId stream, const Transaction& transaction);

  // Logs those of a request's `misses` (ascending, as in disk::Receipt) that no earlier request
  // with this `receipt` has logged, and has them on disk before returning. Concurrent calls share
  // one sync. Returns whether this is the first request with the receipt.
  absl::StatusOr<bool> Append(const std::string& receipt, std::vector<uint32_t> misses,
                              Describer describe);

  // Visits the entries on disk from the one that has `cursor`, or from the oldest.
  // OUT_OF_RANGE if that record was trimmed, or the cursor is past the end.
  absl::Status Read(std::optional<uint64_t> cursor, EntryVisitor visit) const;

  // Returns once there is a record at `cursor`, or a moment has passed.
  void AwaitRecord(uint64_t cursor) const;

  // Brings the totals up to date, and gives a snapshot that has them.
  absl::StatusOr<Database::Reader> Totals();

  // Deletes those of these totals, given by their keys, that have had no miss within the retention.
  absl::Status Forget(std::span<const std::string> totals);
  Micros oldest_kept() const { return Now() - retention_.age; }

  // Removes a dimension's records, totals and dismissals of the values that match, and returns how
  // many records. The others keep their offsets. The database's files may still hold them.
  using ValueMatcher = absl::FunctionRef<bool(std::span<const string_view> parts)>;
  absl::StatusOr<uint64_t> Erase(const std::string& dimension, ValueMatcher matches);

  Corrections& corrections() { return corrections_; }
  Database& database() const { return *database_; }

  // Drops the oldest entries that are past the retention, once they are in the totals.
  absl::Status Trim();

  v1::GarbageLogStatus Status() const;

 private:
  struct Pending;

  GarbageLog(std::unique_ptr<Database> database, GarbageRetention retention)
      : database_(std::move(database)), retention_(retention) {}

  absl::Status ReadMarks();
  absl::Status Commit(Pending& pending);
  absl::Status WriteGroup(std::span<Pending* const> group);
  // For folding, trimming and erasing. A replica then has the whole log.
  absl::StatusOr<WriteLock> LockMaintenance();
  absl::Status FoldUntil(uint64_t offset);
  absl::StatusOr<uint64_t> EraseRecords(const std::string& dimension, ValueMatcher matches,
                                        uint64_t end);
  absl::StatusOr<bool> TrimSome();
  void TrimInBackground();

  const std::unique_ptr<Database> database_;
  const GarbageRetention retention_;
  Corrections corrections_{*this};

  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  disk::GarbageMark appended_;
  disk::GarbageMark trimmed_;
  std::vector<Pending*> queue_;
  bool committing_ = false;
  absl::flat_hash_set<std::string> receipts_in_use_;

  std::mutex maintenance_;
  std::condition_variable trim_wanted_;
  absl::Status trim_status_;
  bool closing_ = false;
  std::thread trimmer_;
};

size_t RecordsIn(const disk::GarbageEntry& entry);
// The key of the entry whose records end at this offset.
std::string EntryKey(uint64_t end);

}  // namespace dimkey
