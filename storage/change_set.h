// A dimension's next revision, worked out but not yet durable.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "storage/database.h"
#include "storage/format.h"
#include "storage/key_index.h"
#include "storage/spool.h"
#include "storage/view.h"

namespace dimkey {

// Each member is put at most once. REQUIRES: the dimension's writer is held throughout.
class ChangeSet {
 public:
  // Follows the state of `view`, under a new `spec` if one is given.
  ChangeSet(const View& view, const Database& database, v1::LoadKind kind, const v1::LoadInfo& load,
            std::shared_ptr<const DimensionSpec> spec = nullptr);

  uint64_t revision() const { return commit_.state().revision(); }
  Micros clock() const { return commit_.state().clock(); }
  const std::shared_ptr<const DimensionSpec>& spec() const { return spec_; }
  disk::Commit& commit() { return commit_; }
  const disk::Commit& commit() const { return commit_; }
  disk::DimensionState& state() { return *commit_.mutable_state(); }
  v1::LoadCounts& counts() { return *commit_.mutable_load()->mutable_counts(); }

  SurrogateKey NewKey() {
    state().set_highest_key(state().highest_key() + 1);
    return state().highest_key();
  }

  // Records that `member`, whose head was `old`, is now as given, by `change` to its record `base`.
  absl::Status Put(string_view key, Head old, Location base, const Member& member,
                   const MemberChange& change);
  // As Put, but the record holds the whole member and adds to none.
  absl::Status PutWhole(string_view key, Head old, const Member& member,
                        std::span<const Restatement> restatements = {});
  absl::Status PutAlias(string_view key, Head old, Row spelling, string_view member_key);
  // Drops the head under a key that is erased, or no longer normalises to itself.
  void Forget(string_view key, Head head);

  // Ends the puts. FAILED_PRECONDITION if they took keys that the dimension holds.
  absl::Status Finish();

  // REQUIRES, from here on: Finish.
  void AddTo(Transaction& transaction) const;
  // Numbered from commit().first_block().
  const std::vector<string_view>& blocks() const { return blocks_; }
  const std::vector<Entry>& heads() const { return heads_; }
  size_t head_bytes() const { return head_bytes_; }
  bool forgets() const { return !forgotten_.empty(); }
  bool Forgets(string_view key) const {
    return std::binary_search(forgotten_.begin(), forgotten_.end(), key);
  }

 private:
  absl::Status AddRecord(Head old, const Member& member, Fingerprint fingerprint);
  void CloseBlock();
  absl::Status SpoolBlocks();
  void Count(string_view key, Head head, int sign);
  absl::Status GenerateHeads(SortedEdits::Sink sink) const;

  std::shared_ptr<const DimensionSpec> spec_;
  const SurrogateKey highest_before_;
  disk::Commit commit_;
  Arena arena_;
  Record record_;
  RecordEncoder encoder_;

  Spool spool_;
  std::string chunk_;  // Blocks not yet spooled, the open one last.
  std::vector<size_t> block_starts_ = {0};
  std::vector<string_view> blocks_;
  size_t block_bytes_ = 0;

  std::deque<Pages> head_pages_;
  std::span<char> head_room_;  // What is left of the last.
  std::string head_;
  std::vector<Entry> heads_;
  size_t head_bytes_ = 0;
  std::vector<std::string> forgotten_;
};

// `row` as an input would have it today: without the attributes that the schema has left out.
Row WithoutDropped(const DimensionSpec& spec, Row row, Arena& arena);

// What a head's fingerprint is, for a member of which `known` is known.
Fingerprint FingerprintFor(const DimensionSpec& spec, const Member& member, const Knowledge& known,
                           Arena& arena);

}  // namespace dimkey
