// Reads scattered records in the background, while the ones before them are being merged.
#pragma once

#include <atomic>
#include <deque>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "storage/view.h"

namespace dimkey {

// A record that could not be read is left out, so the failure is met again when it is needed.
class RecordPrefetch {
 public:
  RecordPrefetch(const View& view, std::span<const Location> locations);

  // Helps with the reading until it is done.
  void Finish();
  // Empty if the record is not here. REQUIRES: Finish.
  string_view Find(Location location) const {
    const auto found = by_location_.find(location);
    return found != by_location_.end() ? found->second : "";
  }

 private:
  struct Worker {
    uint64_t block_number = 0;
    std::string block;
    Arena records;
  };

  // Reads the next few records. Returns how many blocks that took, or nothing at the end.
  std::optional<int> Step(Worker& worker);
  void AddHelper();

  const Database::Reader reader_;
  const std::string prefix_;
  std::vector<std::pair<Location, string_view>> records_;  // In order.
  absl::flat_hash_map<Location, string_view> by_location_;
  std::atomic<size_t> next_ = 0;
  std::atomic<size_t> bytes_ = 0;
  std::deque<Worker> workers_;
  std::vector<std::jthread> helpers_;
};

}  // namespace dimkey
