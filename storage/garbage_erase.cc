// The part of GarbageLog that takes values out of it.
#include "core/column.h"
#include "storage/format.h"
#include "storage/garbage_log.h"
#include "storage/garbage_totals.h"

namespace dimkey {
namespace {

constexpr size_t kRewrittenBytesAtOnce = size_t{8} << 20;

// Which of an entry's records are of `dimension` and match; empty if none.
absl::StatusOr<std::vector<bool>> MatchRecords(const disk::GarbageEntry& entry,
                                               const std::string& dimension,
                                               GarbageLog::ValueMatcher matches) {
  std::vector<bool> matched;
  std::vector<string_view> parts;
  size_t first = 0;
  for (const disk::Misses& misses : entry.references()) {
    if (misses.dimension() == dimension) {
      ASSIGN_OR_RETURN(const std::vector<ColumnView> key, ViewColumns(misses.key()));
      for (int i = 0; i < misses.reasons_size(); ++i) {
        parts.clear();
        for (const ColumnView& part : key) parts.push_back(part[i]);
        if (!matches(parts)) continue;
        matched.resize(RecordsIn(entry));
        matched[first + i] = true;
      }
    }
    first += misses.reasons_size();
  }
  return matched;
}

void CopyRow(std::span<const ColumnView> from, int row, Columns& to) {
  for (int i = 0; i < std::ssize(from); ++i) {
    AppendText(i < to.size() ? to[i] : *to.Add(), from[i][row]);
  }
}

// An entry's records have the offsets just before its key. So it is cut into one entry for each run
// of records that stay. The last ends where the whole did, even if that leaves it empty.
absl::Status CutEntry(const disk::GarbageEntry& whole, uint64_t first,
                      const std::vector<bool>& erased, std::vector<Edit>& edits) {
  disk::GarbageEntry piece = whole;
  piece.clear_references();
  piece.clear_receipt();
  size_t record = 0;
  for (const disk::Misses& misses : whole.references()) {
    ASSIGN_OR_RETURN(const std::vector<ColumnView> key, ViewColumns(misses.key()));
    ASSIGN_OR_RETURN(const std::vector<ColumnView> id, ViewColumns(misses.id()));
    ASSIGN_OR_RETURN(const ColumnView bad_times,
                     ColumnView::Of(misses.bad_times(), misses.times_size()));
    disk::Misses* kept = nullptr;
    for (int i = 0; i < misses.reasons_size(); ++i, ++record) {
      if (erased[record]) {
        if (piece.references().empty()) continue;
        edits.push_back({Family::kLog, EntryKey(first + record), piece.SerializeAsString()});
        piece.clear_references();
        kept = nullptr;
        continue;
      }
      if (kept == nullptr) {
        kept = piece.add_references();
        kept->set_dimension(misses.dimension());
        kept->set_reference(misses.reference());
      }
      CopyRow(key, i, *kept->mutable_key());
      CopyRow(id, i, *kept->mutable_id());
      kept->add_reasons(misses.reasons(i));
      kept->add_rows(misses.rows(i));
      if (misses.times().empty()) continue;
      kept->add_times(misses.times(i));
      AppendText(*kept->mutable_bad_times(), bad_times[i]);
    }
  }
  piece.set_receipt(whole.receipt());
  edits.push_back({Family::kLog, EntryKey(first + record), piece.SerializeAsString()});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<uint64_t> GarbageLog::EraseRecords(const std::string& dimension,
                                                  ValueMatcher matches, uint64_t end) {
  uint64_t erased = 0;
  for (uint64_t cursor = Status().first_offset(); cursor < end;) {
    Transaction transaction;
    size_t old_bytes = 0;
    const uint64_t start = cursor;
    RETURN_IF_ERROR(
        Read(start, [&](uint64_t first, const disk::GarbageEntry& entry) -> absl::StatusOr<bool> {
          cursor = first + RecordsIn(entry);
          ASSIGN_OR_RETURN(const std::vector<bool> matched,
                           MatchRecords(entry, dimension, matches));
          if (!matched.empty()) {
            RETURN_IF_ERROR(CutEntry(entry, first, matched, transaction.edits));
            erased += std::count(matched.begin(), matched.end(), true);
            old_bytes += entry.ByteSizeLong();
          }
          return cursor < end && old_bytes < kRewrittenBytesAtOnce;
        }));
    if (cursor == start) return Damaged("the garbage log has a hole");
    if (transaction.edits.empty()) continue;
    // The log's size is the distance between its two marks, and appends go on moving the other.
    std::unique_lock lock(mutex_);
    disk::GarbageMark mark = trimmed_;
    lock.unlock();
    mark.set_bytes(mark.bytes() + old_bytes);
    for (const Edit& edit : transaction.edits) mark.set_bytes(mark.bytes() - edit.value->size());
    transaction.Put(Family::kLog, keys::kGarbageTrimmed, mark);
    RETURN_IF_ERROR(database_->Commit(transaction));
    lock.lock();
    trimmed_ = mark;
  }
  return erased;
}

absl::StatusOr<uint64_t> GarbageLog::Erase(const std::string& dimension, ValueMatcher matches) {
  ASSIGN_OR_RETURN(const WriteLock lock, LockMaintenance());
  const uint64_t end = Status().next_offset();
  ASSIGN_OR_RETURN(const uint64_t erased, EraseRecords(dimension, matches, end));

  Transaction transaction;
  // Each key is the prefix, `skipped` bytes, and a value's row.
  const auto drop = [&](Family family, const std::string& prefix, size_t skipped) {
    return database_->Latest().Scan(family, prefix, "", [&](string_view key, string_view) {
      if (matches(TotalKey{dimension, {}, key.substr(skipped)}.Parts())) {
        transaction.edits.push_back({family, absl::StrCat(prefix, key), std::nullopt});
      }
      return true;
    });
  };
  RETURN_IF_ERROR(drop(Family::kKeyed, keys::Totals(dimension), 1));
  RETURN_IF_ERROR(drop(Family::kLog, keys::kDismissed + dimension + '\0', 0));
  if (!transaction.edits.empty()) RETURN_IF_ERROR(database_->Commit(transaction));
  return erased;
}

}  // namespace dimkey
