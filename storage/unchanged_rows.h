// The rows of an upsert that were, when they arrived, exactly what their members had already.
//
// Most rows of a snapshot are such. In place of its bytes, each keeps only where its member's
// record is. If the dimension changes before the commit, or the member has another row, the row is
// read back from that record and staged after all.
#pragma once

#include <bitset>
#include <memory>
#include <vector>

#include "storage/staged_rows.h"
#include "storage/view.h"

namespace dimkey {

// For one thread.
class UnchangedRows {
 public:
  // `at` is the load's time, or kUndated.
  UnchangedRows(const v1::UpsertOptions& options, Micros at);

  // Whether a row of this load can be unchanged by its values alone.
  bool applies() const { return applies_; }

  // Sets taken[i] for each row that it keeps. `staged` rows of the load were staged before these.
  // REQUIRES: at most View::kBatch rows.
  absl::Status Sift(View& view, std::span<const InputRow> rows,
                    std::span<const Fingerprint> fingerprints, uint32_t staged,
                    std::span<bool> taken);

  // Puts back in `rows`, in their places, those that `view` no longer shows to be unchanged, or
  // with `all` every one. REQUIRES: the writer's view, and sealed rows.
  absl::Status Settle(View& view, bool all, std::unique_ptr<StagedRows>& rows);

  // REQUIRES, for these: Settle.
  uint64_t size() const { return size_; }
  // For a snapshot of an indexed dimension: every member that has a row. Otherwise null.
  const KeyIndex::Marks* present() const { return snapshot_ ? marks_.get() : nullptr; }

 private:
  // Those of one call of Sift.
  struct Stubs {
    uint32_t staged_before = 0;
    std::bitset<View::kBatch> taken;
    std::bitset<View::kBatch> staged;
    std::vector<Location> locations;
    uint64_t first_number = 0;
    std::vector<uint64_t> numbers;  // Of all the rows, unless they count up from the first.
  };

  // Marks the members of the staged rows. Returns the sorted records of those that a stub had.
  absl::StatusOr<std::vector<Location>> MarkStaged(View& view, const StagedRows& rows);
  absl::Status CheckNoErase(const View& view) const;
  absl::Status Restore(const View& view, const std::vector<Location>* only,
                       std::unique_ptr<StagedRows>& rows);

  const Micros at_;
  const bool snapshot_;
  bool applies_;
  // Of the first stub.
  uint64_t revision_ = 0;
  uint64_t index_ = 0;
  size_t cursor_ = KeyIndex::kFirstOffset;
  std::unique_ptr<KeyIndex::Marks> marks_;
  std::vector<Stubs> stubs_;
  uint64_t size_ = 0;
};

}  // namespace dimkey
