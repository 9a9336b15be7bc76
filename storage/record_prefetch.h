// Reads scattered records in the background, while the ones before them are being merged.
#pragma once

#include <atomic>
#include <deque>
#include <thread>
#include <vector>

#include "storage/view.h"

namespace dimkey {

// A record that could not be read is left out, so the failure is met again when it is needed.
class RecordPrefetch {
 public:
  // `locations` are in the order in which they will be wanted.
  RecordPrefetch(const View& view, std::span<const Location> locations);

  // Helps with the reading until it is done.
  void Finish();
  // Empty unless the record is the next in that order. REQUIRES: Finish.
  string_view Take(Location location);

 private:
  // Reads the next few records. Returns how many blocks that took, or nothing at the end.
  std::optional<int> Step(Arena& arena);
  void AddHelper();

  const Database::Reader reader_;
  const std::string prefix_;
  std::vector<std::pair<Location, string_view>> records_;
  size_t taken_ = 0;
  std::vector<std::pair<Location, uint32_t>> sorted_;  // With their places in records_.
  std::atomic<size_t> next_ = 0;
  std::atomic<size_t> bytes_ = 0;
  std::deque<Arena> arenas_;
  std::vector<std::jthread> helpers_;
};

}  // namespace dimkey
