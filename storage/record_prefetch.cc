#include "storage/record_prefetch.h"

#include <algorithm>
#include <chrono>

#include "core/cores.h"

namespace dimkey {
namespace {

constexpr size_t kRecordsInStep = 32;
// Starting a thread costs about one read from disk, or some dozens from the page cache.
constexpr size_t kCachedReadsPerThread = 256;
constexpr auto kDiskRead = std::chrono::microseconds(40);
constexpr size_t kMostReaders = 32;
constexpr size_t kMostPrefetchedBytes = size_t{32} << 20;

}  // namespace

RecordPrefetch::RecordPrefetch(const View& view, std::span<const Location> locations)
    : reader_(view.reader()), prefix_(keys::Blocks(view.id())) {
  if (locations.size() < kRecordsInStep) return;
  records_.reserve(locations.size());
  sorted_.reserve(locations.size());
  for (const Location location : locations) {
    sorted_.emplace_back(location, records_.size());
    records_.emplace_back(location, "");
  }
  std::sort(sorted_.begin(), sorted_.end());
  while (helpers_.size() + 1 <
         std::min({UsableCores(), records_.size() / kCachedReadsPerThread, kMostReaders}))
    AddHelper();
}

void RecordPrefetch::AddHelper() {
  helpers_.emplace_back([this, &arena = arenas_.emplace_back()] {
    while (Step(arena)) {
    }
  });
}

// Asked for in order and together, a block costs half of what it does alone.
std::optional<int> RecordPrefetch::Step(Arena& arena) {
  const size_t first = next_.fetch_add(kRecordsInStep);
  if (first >= sorted_.size() || bytes_ > kMostPrefetchedBytes) return std::nullopt;
  const size_t end = std::min(first + kRecordsInStep, sorted_.size());
  std::string numbers[kRecordsInStep];
  string_view keys[kRecordsInStep];
  size_t starts[kRecordsInStep + 1];
  size_t blocks = 0;
  for (size_t i = first; i < end; ++i) {
    if (i > first && BlockOf(sorted_[i].first) == BlockOf(sorted_[i - 1].first)) continue;
    keys[blocks] = numbers[blocks] = keys::Number(BlockOf(sorted_[i].first));
    starts[blocks++] = i;
  }
  starts[blocks] = end;
  size_t copied = 0;
  const auto copy = [&](size_t block, string_view bytes) {
    for (size_t i = starts[block]; i < starts[block + 1]; ++i) {
      size_t offset = OffsetOf(sorted_[i].first);
      string_view& record = records_[sorted_[i].second].second;
      record = arena.Copy(NextRecord(bytes, offset).value_or(""));
      copied += record.size();
    }
  };
  reader_.GetMany(Family::kLog, prefix_, {keys, blocks}, copy).IgnoreError();
  bytes_ += copied;
  return blocks;
}

string_view RecordPrefetch::Take(Location location) {
  if (taken_ == records_.size() || records_[taken_].first != location) return "";
  if (taken_ + 4 < records_.size()) {
    const char* const soon = records_[taken_ + 4].second.data();
    for (const int line : {0, 64, 128}) Preload(soon + line);
  }
  return records_[taken_++].second;
}

void RecordPrefetch::Finish() {
  Arena& arena = arenas_.emplace_back();
  for (;;) {
    const auto start = std::chrono::steady_clock::now();
    const std::optional<int> reads = Step(arena);
    if (!reads) break;
    // More threads than cores are added only while reads are slow.
    if (*reads < 4 || std::chrono::steady_clock::now() - start < *reads * kDiskRead) continue;
    for (size_t i = 0;
         i < 16 && helpers_.size() < kMostReaders && next_ + kRecordsInStep * i < records_.size();
         ++i)
      AddHelper();
  }
  helpers_.clear();
}

}  // namespace dimkey
