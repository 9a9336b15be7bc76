#include "storage/member_reader.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "core/cores.h"

namespace dimkey {
namespace {

// Neighbours in one load are mostly neighbours in the next, so a reader that goes through members
// in order needs about one block for each load.
constexpr size_t kCachedBlocks = 4093;

}  // namespace

MemberReader::CachedBlock& MemberReader::SlotFor(uint64_t number) {
  cache_.resize(kCachedBlocks);
  return cache_[number % kCachedBlocks];
}

absl::Status MemberReader::Fetch(uint64_t number, CachedBlock& block) const {
  block.number = 0;
  ASSIGN_OR_RETURN(const bool found,
                   reader_.Get(Family::kLog, prefix_ + keys::Number(number), block.bytes));
  if (!found) return Damaged(absl::StrCat("block ", number, " is missing"));
  block.number = number;
  return absl::OkStatus();
}

void MemberReader::Prefetch(std::span<const Location> locations) {
  // Starting a thread costs about one read from disk, or a hundred from the page cache.
  constexpr size_t kStep = 16;
  constexpr size_t kCachedReadsPerThread = 256;
  constexpr size_t kMostThreads = 16;
  constexpr size_t kMostBytes = size_t{64} << 20;
  ahead_.clear();
  ahead_bytes_.clear();
  if (locations.size() < 2 * kStep) return;
  std::vector<std::pair<Location, string_view>> records(locations.size());
  for (size_t i = 0; i < records.size(); ++i) records[i].first = locations[i];
  std::sort(records.begin(), records.end());

  std::atomic<size_t> next = 0;
  std::atomic<size_t> bytes = 0;
  // Returns the blocks that it read. A failure is met again, and reported, when the record is
  // needed.
  const auto step = [&](CachedBlock& block, Arena& arena) -> std::optional<int> {
    const size_t first = next.fetch_add(kStep);
    if (first >= records.size() || bytes > kMostBytes) return std::nullopt;
    int reads = 0;
    size_t copied = 0;
    for (auto& [location, record] :
         std::span(records).subspan(first, std::min(kStep, records.size() - first))) {
      if (block.number != BlockOf(location) && (++reads, !Fetch(BlockOf(location), block).ok()))
        continue;
      size_t offset = OffsetOf(location);
      record = arena.Copy(NextRecord(block.bytes, offset).value_or(""));
      copied += record.size();
    }
    bytes += copied;
    return reads;
  };
  {
    std::vector<std::jthread> helpers;
    const auto add_helper = [&] {
      helpers.emplace_back([&step, &arena = ahead_bytes_.emplace_back()] {
        for (CachedBlock block; step(block, arena);) {
        }
      });
    };
    while (helpers.size() + 1 <
           std::min({UsableCores(), records.size() / kCachedReadsPerThread, kMostThreads}))
      add_helper();
    // More than there are cores are added only while reads are slow.
    Arena& arena = ahead_bytes_.emplace_back();
    for (CachedBlock block;;) {
      const auto start = std::chrono::steady_clock::now();
      const std::optional<int> reads = step(block, arena);
      if (!reads) break;
      if (*reads < 4 ||
          std::chrono::steady_clock::now() - start < *reads * std::chrono::microseconds(40))
        continue;
      for (int i = 0; i < 8 && helpers.size() < kMostThreads && next + kStep * i < records.size();
           ++i)
        add_helper();
    }
  }
  ahead_.reserve(records.size());
  for (const auto& record : records) {
    if (!record.second.empty()) ahead_.insert(record);
  }
}

absl::Status MemberReader::ReadRecord(Location location, Record& record) {
  string_view bytes;
  if (const auto found = ahead_.find(location); found != ahead_.end()) {
    bytes = found->second;
  } else {
    CachedBlock& block = SlotFor(BlockOf(location));
    if (block.number != BlockOf(location)) RETURN_IF_ERROR(Fetch(BlockOf(location), block));
    size_t offset = OffsetOf(location);
    ASSIGN_OR_RETURN(bytes, NextRecord(block.bytes, offset));
  }
  RETURN_IF_ERROR(DecodeRecord(arena_.Copy(bytes), record));
  return record.base < location ? absl::OkStatus() : Damaged("a record follows a later one");
}

absl::Status MemberReader::ReadFor(Head head, Micros earliest, Member& member) {
  if (!head) return ReadWhole(0, member);
  if (!head.has_versions() || head.is_placeholder() || earliest <= head.last_time()) {
    return ReadWhole(head.location(), member);
  }
  RETURN_IF_ERROR(ReadRecord(head.location(), record_));
  if (record_.change.versions.empty()) return Damaged("a record lacks its member's last version");
  member.Clear();
  member.tail_only = true;
  member.base = record_.known;
  member.versions.push_back(record_.change.versions.back());
  return absl::OkStatus();
}

absl::Status MemberReader::ReadWhole(Location location, Member& member) {
  member.Clear();
  if (location == 0) return absl::OkStatus();
  touches_.clear();
  for (; location != 0; location = record_.base) {
    RETURN_IF_ERROR(ReadRecord(location, record_));
    AddRecord(member);
  }
  SortOut(member);
  return absl::OkStatus();
}

// Collects everything backwards.
void MemberReader::AddRecord(Member& member) {
  const MemberChange& change = record_.change;
  member.observations.insert(member.observations.end(), change.observations.rbegin(),
                             change.observations.rend());
  member.versions.insert(member.versions.end(), change.versions.rbegin(), change.versions.rend());
  if (change.touches_from < (touches_.empty() ? kEndOfTime : touches_.back().first)) {
    touches_.emplace_back(change.touches_from, record_.revision);
  }
}

void MemberReader::SortOut(Member& member) {
  std::reverse(member.observations.begin(), member.observations.end());
  SortObservations(member.observations);

  std::vector<Version>& versions = member.versions;
  if (versions.size() > 1) {
    // The newest copy of each key counts.
    std::stable_sort(versions.begin(), versions.end(),
                     [](const Version& a, const Version& b) { return a.key < b.key; });
    const auto same_key = [](const Version& a, const Version& b) { return a.key == b.key; };
    versions.erase(std::unique(versions.begin(), versions.end(), same_key), versions.end());
  }
  for (Version& version : versions) {
    const Micros from = version.retired() ? kBeginningOfTime : version.from;
    const auto touch = std::partition_point(touches_.begin(), touches_.end(),
                                            [&](const auto& t) { return t.first > from; });
    if (touch != touches_.end()) version.updated = std::max(version.updated, touch->second);
    if (version.retired()) member.retired.push_back(version);
  }
  std::erase_if(versions, [](const Version& version) { return version.retired(); });
  std::sort(versions.begin(), versions.end(),
            [](const Version& a, const Version& b) { return a.from < b.from; });
}

absl::StatusOr<bool> MemberReader::VisitBlock(string_view block, Location from,
                                              RecordVisitor visit) {
  Record record;
  for (size_t offset = OffsetOf(from); offset < block.size();) {
    const Location location = MakeLocation(BlockOf(from), offset);
    ASSIGN_OR_RETURN(const string_view bytes, NextRecord(block, offset));
    if (IsErasedRecord(bytes)) continue;
    RETURN_IF_ERROR(DecodeRecord(bytes, record));
    ASSIGN_OR_RETURN(const bool more, visit(location, record));
    if (!more) return false;
  }
  return true;
}

absl::Status MemberReader::ForEachRecord(Location from, uint64_t end, RecordVisitor visit) const {
  return reader_.Scan(Family::kLog, prefix_, keys::Number(BlockOf(from)),
                      [&](string_view key, string_view block) -> absl::StatusOr<bool> {
                        const uint64_t number = keys::ToNumber(key);
                        if (number >= end) return false;
                        return VisitBlock(block, std::max(from, MakeLocation(number, 0)), visit);
                      });
}

}  // namespace dimkey
