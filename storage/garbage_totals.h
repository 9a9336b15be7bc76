// The garbage log summed by value. Totals are worked out when a report or a trim needs them, never
// during a lookup, and they outlive the records that they count.
#pragma once

#include <array>
#include <deque>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/arena.h"
#include "core/time.h"
#include "dimkey/disk/disk.pb.h"
#include "storage/database.h"

namespace dimkey {

// What a total counts: its key on disk without the first byte, taken apart.
struct TotalKey {
  static TotalKey Parse(string_view key);
  // A value's parts as `row` holds them.
  static void AppendRow(std::span<const string_view> parts, std::string& key);

  std::vector<string_view> Parts() const;

  string_view dimension;
  v1::MissReason reason;
  string_view row;
};

// Sums entries, in log order.
class TotalsBuilder {
 public:
  using Visitor = absl::FunctionRef<absl::Status(string_view key, const disk::GarbageTotal&)>;

  absl::Status Add(const disk::GarbageEntry& entry);
  // Counts some of an entry's records, numbered from 0 and ascending, as corrected.
  absl::Status Correct(const disk::GarbageEntry& entry, std::span<const uint32_t> records);
  bool full() const;

  // After either of these, the builder can only be dropped.
  // Adds the sums to the totals that `reader` has. The builder must outlive the transaction.
  absl::Status AddTo(const Database::Reader& reader, Transaction& transaction);
  // In the order of keys.
  absl::Status ForEach(Visitor visit);

 private:
  // A GarbageTotal that costs no allocation.
  struct Sums {
    void Accumulate(const Sums& later);

    uint64_t count = 0;
    uint64_t corrected = 0;
    Micros first_seen = 0;
    Micros last_seen = 0;
    Micros earliest_time = INT64_MAX;
    Micros latest_time = INT64_MIN;
    uint64_t load = 0;
    string_view source;
    std::array<uint64_t, 3> sample_rows{};
    uint8_t samples = 0;
    bool untimed = false;
  };
  struct Keyed {
    void Prefetch() const {
      Preload(key.data());
      Preload(sums);
      Preload(&sums->untimed);
    }

    string_view key;
    Sums* sums;
  };
  // With its hash beside it, neither growing nor a search has to fetch other keys' bytes.
  struct Hashed {
    explicit Hashed(string_view text) : hash(absl::Hash<string_view>()(text)), key(text) {}
    bool operator==(const Hashed&) const = default;

    size_t hash;
    string_view key;
  };
  struct HashOf {
    size_t operator()(const Hashed& hashed) const { return hashed.hash; }
  };

  Sums& At(Hashed key);
  void Sort();
  Sums FromStored(const disk::GarbageTotal& total);

  Arena text_;
  absl::flat_hash_map<Hashed, Sums*, HashOf> index_;
  std::deque<Sums> sums_;
  std::vector<Keyed> totals_;
  size_t bytes_ = 0;
};

}  // namespace dimkey
