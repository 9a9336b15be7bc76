#include "storage/record_prefetch.h"

#include <algorithm>
#include <chrono>

#include "core/cores.h"

namespace dimkey {
namespace {

constexpr size_t kRecordsInStep = 16;
// Starting a thread costs about one read from disk, or some dozens from the page cache.
constexpr size_t kCachedReadsPerThread = 256;
constexpr auto kDiskRead = std::chrono::microseconds(40);
constexpr size_t kMostReaders = 32;
constexpr size_t kMostPrefetchedBytes = size_t{32} << 20;

}  // namespace

RecordPrefetch::RecordPrefetch(const View& view, std::span<const Location> locations)
    : reader_(view.reader()), prefix_(keys::Blocks(view.id())) {
  if (locations.size() < 2 * kRecordsInStep) return;
  records_.reserve(locations.size());
  for (const Location location : locations) records_.emplace_back(location, "");
  std::sort(records_.begin(), records_.end());
  while (helpers_.size() + 1 <
         std::min({UsableCores(), records_.size() / kCachedReadsPerThread, kMostReaders}))
    AddHelper();
}

void RecordPrefetch::AddHelper() {
  helpers_.emplace_back([this, &worker = workers_.emplace_back()] {
    while (Step(worker)) {
    }
  });
}

std::optional<int> RecordPrefetch::Step(Worker& worker) {
  const size_t first = next_.fetch_add(kRecordsInStep);
  if (first >= records_.size() || bytes_ > kMostPrefetchedBytes) return std::nullopt;
  int reads = 0;
  size_t copied = 0;
  for (auto& [location, record] :
       std::span(records_).subspan(first, std::min(kRecordsInStep, records_.size() - first))) {
    if (worker.block_number != BlockOf(location)) {
      ++reads;
      const bool found =
          reader_.Get(Family::kLog, prefix_ + keys::Number(BlockOf(location)), worker.block)
              .value_or(false);
      worker.block_number = found ? BlockOf(location) : 0;
      if (!found) continue;
    }
    size_t offset = OffsetOf(location);
    record = worker.records.Copy(NextRecord(worker.block, offset).value_or(""));
    copied += record.size();
  }
  bytes_ += copied;
  return reads;
}

void RecordPrefetch::Finish() {
  Worker& worker = workers_.emplace_back();
  for (;;) {
    const auto start = std::chrono::steady_clock::now();
    const std::optional<int> reads = Step(worker);
    if (!reads) break;
    // More threads than cores are added only while reads are slow.
    if (*reads < 4 || std::chrono::steady_clock::now() - start < *reads * kDiskRead) continue;
    for (size_t i = 0;
         i < 16 && helpers_.size() < kMostReaders && next_ + kRecordsInStep * i < records_.size();
         ++i)
      AddHelper();
  }
  helpers_.clear();
  by_location_.reserve(records_.size());
  by_location_.insert(records_.begin(), records_.end());
}

}  // namespace dimkey
