// The garbage log summed by value. Totals are worked out when a report or a trim needs them, never
// during a lookup, and they outlive the records that they count.
#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/arena.h"
#include "dimkey/disk/disk.pb.h"
#include "storage/database.h"

namespace dimkey {

// What a total counts: its key on disk, taken apart.
struct TotalKey {
  static TotalKey Parse(string_view key);

  string_view dimension;
  v1::MissReason reason;
  std::vector<string_view> parts;
};

// Sums entries, in log order.
class TotalsBuilder {
 public:
  absl::Status Add(const disk::GarbageEntry& entry);
  bool full() const;

  // Adds these sums to the totals that `reader` has. The builder must outlive the transaction.
  absl::Status AddTo(const Database::Reader& reader, Transaction& transaction);

 private:
  // Allocating and freeing each total by itself would be most of the work.
  Arena keys_;
  google::protobuf::Arena messages_;
  absl::flat_hash_map<string_view, disk::GarbageTotal*> index_;
  std::vector<std::pair<string_view, disk::GarbageTotal*>> totals_;
  size_t bytes_ = 0;
};

}  // namespace dimkey
