// Reads members back from their records.
#pragma once

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/arena.h"
#include "core/member.h"
#include "storage/format.h"
#include "storage/record_prefetch.h"
#include "storage/view.h"

namespace dimkey {

// What it reads points into the arena. For one thread.
class MemberReader {
 public:
  MemberReader(const View& view, Arena& arena)
      : reader_(view.reader()), prefix_(keys::Blocks(view.id())), arena_(arena) {}

  // Takes records from `prefetched` where it has them, and forgets the last one.
  void Use(std::unique_ptr<RecordPrefetch> prefetched) {
    prefetched_ = std::move(prefetched);
    prefetched_->Finish();
  }

  absl::Status ReadRecord(Location location, Record& record);

  // The member as of its record at `location`; an empty one for no location.
  absl::Status ReadWhole(Location location, Member& member);

  // As ReadWhole, but only the tail if that serves rows from `earliest` on.
  absl::Status ReadFor(Head head, Micros earliest, Member& member);

  // As ReadWhole, but need not go back further than the version that is current at `now`, or the
  // one before those updated after `revision`. Returns how many earlier ones it left out.
  absl::StatusOr<size_t> ReadUpdated(View& view, Location location, uint64_t revision, Micros now,
                                     Member& member);

  // Visits the records in blocks [BlockOf(from), end), starting at `from`, until `visit` returns
  // false. The record lasts for the call.
  using RecordVisitor = absl::FunctionRef<absl::StatusOr<bool>(Location, const Record&)>;
  absl::Status ForEachRecord(Location from, uint64_t end, RecordVisitor visit) const;
  static absl::StatusOr<bool> VisitBlock(string_view block, Location from, RecordVisitor visit);

 private:
  struct CachedBlock {
    uint64_t number = 0;
    std::string bytes;
  };

  absl::StatusOr<string_view> CopyRecord(Location location);
  void AddRecord(Member& member);
  void SortOut(Member& member);

  Database::Reader reader_;
  std::string prefix_;
  Arena& arena_;
  CachedBlock fetched_;
  std::vector<CachedBlock> cache_;
  std::unique_ptr<RecordPrefetch> prefetched_;
  Record record_;
  // Newest first, and each reaching further back than the one before: time, revision.
  std::vector<std::pair<Micros, uint64_t>> touches_;
};

}  // namespace dimkey
