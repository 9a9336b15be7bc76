// The business keys of facts whose source columns were dropped.
#pragma once

#include <functional>

#include "absl/container/flat_hash_map.h"
#include "client/client.h"
#include "core/arena.h"
#include "core/row.h"

namespace dimkey {

// Each key is a Row of its parts. For one thread.
class DroppedKeys {
 public:
  // Appends a part of a fact's id to a Row, in a spelling that the target and the log agree on.
  using IdSpeller = std::function<void(size_t part, string_view text, RowWriter& id)>;

  // For facts at -1, from the garbage log.
  absl::Status ReadMisses(Client& client, const v1::Fact& fact, const IdSpeller& spell);
  // Nothing if the log has no such miss, or one load had two values for the id.
  std::optional<Row> OfMiss(int reference, Row id) const;

  // For facts with a real key, from the dimension. Only versions that time can restate are held.
  absl::Status ReadVersions(Client& client, const std::string& dimension, size_t parts);
  std::optional<Row> OfVersion(const std::string& dimension, SurrogateKey key) const;

 private:
  struct Miss {
    std::optional<Row> key;
    uint32_t load = 0;
  };

  Arena arena_;
  std::vector<absl::flat_hash_map<string_view, Miss>> misses_;  // For each reference.
  absl::flat_hash_map<std::string, absl::flat_hash_map<SurrogateKey, Row>> versions_;
};

}  // namespace dimkey
