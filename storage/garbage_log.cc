#include "storage/garbage_log.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "storage/format.h"
#include "storage/garbage_totals.h"
#include "storage/replica/replica.h"

namespace dimkey {

std::string EntryKey(uint64_t end) { return keys::kGarbageEntries + keys::Number(end); }

size_t RecordsIn(const disk::GarbageEntry& entry) {
  size_t records = 0;
  for (const disk::Misses& misses : entry.references()) records += misses.reasons_size();
  return records;
}

struct GarbageLog::Pending {
  std::string entry;
  size_t records = 0;
  std::optional<Edit> receipt;
  std::string receipt_before;
  bool overtaken = false;  // Another replica has changed the receipt, and nothing was written.
  std::optional<absl::Status> result;
  std::condition_variable wake;
};

absl::StatusOr<std::unique_ptr<GarbageLog>> GarbageLog::Open(const std::filesystem::path& path,
                                                             GarbageRetention retention,
                                                             rocksdb::Env* env) {
  ASSIGN_OR_RETURN(std::unique_ptr<Database> database, Database::Open(path, env));
  std::unique_ptr<GarbageLog> log(new GarbageLog(std::move(database), retention));
  RETURN_IF_ERROR(log->ReadMarks());
  return log;
}

absl::Status GarbageLog::ReadMarks() {
  const Database::Reader reader = database_->Latest();
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(reader.Get(Family::kLog, keys::kGarbageAppended, appended_).status());
  return reader.Get(Family::kLog, keys::kGarbageTrimmed, trimmed_).status();
}

absl::Status GarbageLog::Follow(StreamId stream, const Transaction& transaction) {
  RETURN_IF_ERROR(database_->Apply(transaction));
  if (stream != kMissesStream) return absl::OkStatus();
  RETURN_IF_ERROR(ReadMarks());
  changed_.notify_all();
  return absl::OkStatus();
}

absl::StatusOr<WriteLock> GarbageLog::LockMaintenance() {
  ASSIGN_OR_RETURN(WriteLock lock, WriteLock::Take(*database_, kTotalsStream, maintenance_));
  if (Replica* const replica = database_->replica()) {
    RETURN_IF_ERROR(replica->Check());
    RETURN_IF_ERROR(replica->Await(kMissesStream));
  }
  return lock;
}

GarbageLog::~GarbageLog() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  trim_wanted_.notify_all();
  if (trimmer_.joinable()) trimmer_.join();
}

absl::StatusOr<bool> GarbageLog::Append(const std::string& receipt, std::vector<uint32_t> misses,
                                        Describer describe) {
  // A retry may overtake its first attempt. It waits, and then finds the receipt.
  if (!receipt.empty()) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return receipts_in_use_.insert(receipt).second; });
  }
  const absl::Cleanup release = [&] {
    const std::lock_guard lock(mutex_);
    if (receipts_in_use_.erase(receipt) > 0) changed_.notify_all();
  };

  for (;;) {
    Pending pending;
    bool retry = false;
    if (!receipt.empty()) {
      const std::string key = keys::kReceipts + receipt;
      ASSIGN_OR_RETURN(retry, database_->Latest().Get(Family::kKeyed, key, pending.receipt_before));
      disk::Receipt logged;
      RETURN_IF_ERROR(ParseStored(pending.receipt_before, logged));
      auto& all = *logged.mutable_misses();
      // The dimensions may have changed since, so a retry can have misses of its own.
      std::erase_if(misses,
                    [&](uint32_t m) { return std::binary_search(all.begin(), all.end(), m); });
      if (misses.empty()) return false;
      all.Add(misses.begin(), misses.end());
      if (retry) std::sort(all.begin(), all.end());
      pending.receipt = {Family::kKeyed, key, logged.SerializeAsString()};
    }
    ASSIGN_OR_RETURN(disk::GarbageEntry entry, describe(misses));
    entry.set_logged_at(Now());
    entry.set_receipt(receipt);
    pending.entry = entry.SerializeAsString();
    pending.records = misses.size();
    RETURN_IF_ERROR(Within("the misses could not be logged", Commit(pending)));
    if (!pending.overtaken) return !retry;
  }
}

// Whoever finds no commit running writes everything that is queued, and assigns its offsets.
absl::Status GarbageLog::Commit(Pending& pending) {
  std::unique_lock lock(mutex_);
  queue_.push_back(&pending);
  pending.wake.wait(lock, [&] { return pending.result || !committing_; });
  if (pending.result) return *pending.result;

  committing_ = true;
  lock.unlock();
  std::vector<Pending*> group;
  absl::Status written;
  {
    // The group grows while other replicas have their turns.
    const absl::StatusOr<Turn> turn = Turn::Take(*database_, kMissesStream);
    lock.lock();
    group.swap(queue_);
    lock.unlock();
    written = turn.ok() ? WriteGroup(group) : turn.status();
  }

  lock.lock();
  committing_ = false;
  for (Pending* member : group) {
    member->result = written;
    member->wake.notify_one();
  }
  if (!queue_.empty()) queue_.front()->wake.notify_one();
  changed_.notify_all();
  if (appended_.bytes() - trimmed_.bytes() > retention_.bytes) trim_wanted_.notify_one();
  return written;
}

absl::Status GarbageLog::WriteGroup(std::span<Pending* const> group) {
  disk::GarbageMark end = appended_;  // Only the holder of the turn moves it.
  Transaction transaction;
  for (Pending* member : group) {
    if (member->receipt && database_->replica() != nullptr) {
      std::string now;
      RETURN_IF_ERROR(database_->Latest().Get(Family::kKeyed, member->receipt->key, now).status());
      member->overtaken = now != member->receipt_before;
      if (member->overtaken) continue;
    }
    end.set_offset(end.offset() + member->records);
    end.set_bytes(end.bytes() + member->entry.size());
    transaction.edits.push_back({Family::kLog, EntryKey(end.offset()), std::move(member->entry)});
    if (member->receipt) transaction.edits.push_back(*std::move(member->receipt));
  }
  if (transaction.edits.empty()) return absl::OkStatus();
  transaction.Put(Family::kLog, keys::kGarbageAppended, end);
  RETURN_IF_ERROR(database_->Commit(transaction));
  const std::lock_guard lock(mutex_);
  appended_ = end;
  return absl::OkStatus();
}

absl::Status GarbageLog::Read(std::optional<uint64_t> cursor, EntryVisitor visit) const {
  const uint64_t end = Status().next_offset();
  const Database::Reader reader = database_->Snapshot();
  disk::GarbageMark trimmed;
  RETURN_IF_ERROR(reader.Get(Family::kLog, keys::kGarbageTrimmed, trimmed).status());
  const uint64_t from = cursor.value_or(trimmed.offset());
  if (from < trimmed.offset()) {
    return absl::OutOfRangeError(absl::StrCat("the garbage log was trimmed past cursor ", from,
                                              "; its oldest record is now ", trimmed.offset()));
  }
  if (cursor && from > end) {
    return absl::OutOfRangeError(
        absl::StrCat("cursor ", from, " is past the end of the garbage log, ", end));
  }
  disk::GarbageEntry entry;
  return reader.Scan(Family::kLog, keys::kGarbageEntries, keys::Number(from + 1),
                     [&](string_view key, string_view bytes) -> absl::StatusOr<bool> {
                       if (keys::ToNumber(key) > end) return false;
                       RETURN_IF_ERROR(ParseStored(bytes, entry));
                       return visit(keys::ToNumber(key) - RecordsIn(entry), entry);
                     });
}

void GarbageLog::AwaitRecord(uint64_t cursor) const {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::milliseconds(100),
                    [&] { return appended_.offset() > cursor; });
}

absl::Status GarbageLog::FoldUntil(uint64_t offset) {
  disk::GarbageMark folded;
  RETURN_IF_ERROR(database_->Latest().Get(Family::kLog, keys::kGarbageFolded, folded).status());
  while (folded.offset() < offset) {
    TotalsBuilder totals;
    const uint64_t start = folded.offset();
    RETURN_IF_ERROR(
        Read(start, [&](uint64_t first, const disk::GarbageEntry& entry) -> absl::StatusOr<bool> {
          RETURN_IF_ERROR(totals.Add(entry));
          folded.set_offset(first + RecordsIn(entry));
          return folded.offset() < offset && !totals.full();
        }));
    if (folded.offset() == start) return Damaged("the garbage log has a hole");
    Transaction transaction;
    RETURN_IF_ERROR(totals.AddTo(database_->Latest(), transaction));
    transaction.Put(Family::kLog, keys::kGarbageFolded, folded);
    RETURN_IF_ERROR(database_->Commit(transaction));
  }
  return absl::OkStatus();
}

absl::StatusOr<Database::Reader> GarbageLog::Totals() {
  ASSIGN_OR_RETURN(const WriteLock lock, LockMaintenance());
  RETURN_IF_ERROR(corrections_.Apply([&](uint64_t offset) { return FoldUntil(offset); }));
  RETURN_IF_ERROR(FoldUntil(Status().next_offset()));
  return database_->Snapshot();
}

absl::Status GarbageLog::Forget(std::span<const std::string> totals) {
  ASSIGN_OR_RETURN(const WriteLock lock, LockMaintenance());
  Transaction transaction;
  disk::GarbageTotal total;
  for (const std::string& key : totals) {
    ASSIGN_OR_RETURN(const bool found, database_->Latest().Get(Family::kKeyed, key, total));
    if (found && total.last_seen() < oldest_kept()) {
      transaction.edits.push_back({Family::kKeyed, key, std::nullopt});
    }
  }
  return transaction.edits.empty() ? absl::OkStatus() : database_->Commit(transaction);
}

// Returns whether it trimmed anything.
absl::StatusOr<bool> GarbageLog::TrimSome() {
  constexpr size_t kEditsAtOnce = 10'000;
  ASSIGN_OR_RETURN(const WriteLock maintaining, LockMaintenance());
  std::unique_lock lock(mutex_);
  disk::GarbageMark mark = trimmed_;
  const uint64_t end_bytes = appended_.bytes();
  lock.unlock();
  // Once over the limit, go well below it, or every append would be followed by a trim.
  const bool over = end_bytes - mark.bytes() > retention_.bytes;
  const uint64_t keep = over ? retention_.bytes - retention_.bytes / 10 : retention_.bytes;
  const Micros oldest = oldest_kept();

  Transaction transaction;
  RETURN_IF_ERROR(Read(mark.offset(), [&](uint64_t first, const disk::GarbageEntry& entry) {
    const auto left = static_cast<int64_t>(end_bytes - mark.bytes());
    if (std::cmp_less_equal(left, keep) && entry.logged_at() >= oldest) return false;
    mark.set_offset(first + RecordsIn(entry));
    mark.set_bytes(mark.bytes() + entry.ByteSizeLong());
    transaction.edits.push_back({Family::kLog, EntryKey(mark.offset()), std::nullopt});
    if (!entry.receipt().empty()) {
      transaction.edits.push_back(
          {Family::kKeyed, keys::kReceipts + entry.receipt(), std::nullopt});
    }
    return transaction.edits.size() < kEditsAtOnce;
  }));
  if (transaction.edits.empty()) return false;
  RETURN_IF_ERROR(corrections_.Apply([&](uint64_t offset) { return FoldUntil(offset); }));
  RETURN_IF_ERROR(FoldUntil(mark.offset()));
  RETURN_IF_ERROR(corrections_.DropMarks(trimmed_.offset(), mark.offset(), transaction));
  transaction.Put(Family::kLog, keys::kGarbageTrimmed, mark);
  RETURN_IF_ERROR(database_->Commit(transaction));
  lock.lock();
  trimmed_ = mark;
  return true;
}

absl::Status GarbageLog::Trim() {
  for (bool more = true; more;) {
    ASSIGN_OR_RETURN(more, TrimSome());
  }
  ASSIGN_OR_RETURN(const WriteLock lock, LockMaintenance());
  return corrections_.DropAbandoned();
}

// It runs at least once, so that commands that open the store only briefly keep it bounded too.
void GarbageLog::TrimInBackground() {
  for (;;) {
    const absl::Status trimmed = Trim();
    std::unique_lock lock(mutex_);
    trim_status_ = trimmed;
    const auto over = [&] {
      return trimmed.ok() && appended_.bytes() - trimmed_.bytes() > retention_.bytes;
    };
    trim_wanted_.wait_for(lock, std::chrono::minutes(1), [&] { return closing_ || over(); });
    if (closing_ && !over()) return;
  }
}

v1::GarbageLogStatus GarbageLog::Status() const {
  const std::lock_guard lock(mutex_);
  v1::GarbageLogStatus status;
  status.set_first_offset(trimmed_.offset());
  status.set_next_offset(appended_.offset());
  status.set_bytes(appended_.bytes() - trimmed_.bytes());
  status.set_trim_error(std::string(trim_status_.message()));
  return status;
}

}  // namespace dimkey
