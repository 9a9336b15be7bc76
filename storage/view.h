// One committed state of a dimension.
#pragma once

#include <array>
#include <memory>
#include <shared_mutex>
#include <span>
#include <vector>

#include "core/arena.h"
#include "core/dimension_spec.h"
#include "core/key.h"
#include "core/observer.h"
#include "storage/database.h"
#include "storage/fair_mutex.h"
#include "storage/format.h"
#include "storage/key_index.h"

namespace dimkey {

// Immutable once published.
struct DimensionState {
  std::shared_ptr<const DimensionSpec> spec;
  std::shared_ptr<const SpecialMatches> specials;
  std::shared_ptr<const std::vector<StoredSnapshot>> snapshots;  // In order of time.
  disk::DimensionState stored;
};

// Heads come from the key index or from RocksDB, with the same results. For one thread.
class View {
 public:
  static constexpr size_t kBatch = KeyIndex::kProbeBatch;
  using HeadVisitor = absl::FunctionRef<absl::Status(string_view key, Head head)>;

  View(std::shared_ptr<const DimensionState> state, Database::Reader reader, const KeyIndex* index,
       std::shared_lock<FairMutex> lock = {})
      : state_(std::move(state)),
        reader_(std::move(reader)),
        index_(index),
        lock_(std::move(lock)) {}

  const DimensionState& state() const { return *state_; }
  const disk::DimensionState& stored() const { return state_->stored; }
  const DimensionSpec& spec() const { return *state_->spec; }
  uint32_t id() const { return spec().stored.id(); }
  const Database::Reader& reader() const { return reader_; }
  // Null if the dimension is answered from disk.
  const KeyIndex* index() const { return index_; }

  // The time that "current" means. Never before the last commit, whatever the system clock does.
  Micros Clock() const { return std::max(Now(), stored().clock()); }

  // As KeyIndex::Find. Heads last until Release. REQUIRES: at most kBatch keys.
  absl::Status Find(std::span<const string_view> keys, Head* heads, bool whole = false);
  absl::StatusOr<Head> Find(string_view key);
  // As Find, but if `key` is an alias it becomes the member's key.
  absl::StatusOr<Head> FindMember(string_view& key);
  void Release() { copies_->Clear(); }

  // In no particular order. Arguments last for the call.
  absl::Status ForEachHead(HeadVisitor visit) const;

 private:
  std::shared_ptr<const DimensionState> state_;
  Database::Reader reader_;
  const KeyIndex* index_;
  std::shared_lock<FairMutex> lock_;
  std::unique_ptr<Arena> copies_ = std::make_unique<Arena>();
};

}  // namespace dimkey
