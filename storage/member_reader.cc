#include "storage/member_reader.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace dimkey {
namespace {

// Neighbours in one load are mostly neighbours in the next, so a reader that goes through members
// in order needs about one block for each load.
constexpr size_t kCachedBlocks = 4093;
// A larger one ends in a large record, and thousands of those would take gigabytes.
constexpr size_t kLargestCachedBlock = 2 * kBlockBytes;

}  // namespace

absl::StatusOr<string_view> MemberReader::CopyRecord(Location location) {
  const uint64_t number = BlockOf(location);
  CachedBlock* block = cache_.empty() ? &fetched_ : &cache_[number % kCachedBlocks];
  if (block->number != number) block = &fetched_;
  if (block->number != number) {
    fetched_.number = 0;
    ASSIGN_OR_RETURN(const bool found,
                     reader_.Get(Family::kLog, prefix_ + keys::Number(number), fetched_.bytes));
    if (!found) return Damaged(absl::StrCat("block ", number, " is missing"));
    fetched_.number = number;
  }
  size_t end = OffsetOf(location);
  ASSIGN_OR_RETURN(const string_view bytes, NextRecord(block->bytes, end));
  const string_view copy = arena_.Copy(bytes);
  if (end == block->bytes.size()) {
    // Such a reader is done with a block after its last record.
    if (block != &fetched_) std::exchange(*block, {});
  } else if (block == &fetched_ && fetched_.bytes.size() <= kLargestCachedBlock) {
    cache_.resize(kCachedBlocks);
    cache_[number % kCachedBlocks] = fetched_;
  }
  return copy;
}

absl::Status MemberReader::ReadRecord(Location location, Record& record) {
  string_view bytes = prefetched_ ? arena_.Copy(prefetched_->Take(location)) : "";
  if (bytes.empty()) {
    ASSIGN_OR_RETURN(bytes, CopyRecord(location));
  }
  RETURN_IF_ERROR(DecodeRecord(bytes, record));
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

absl::StatusOr<size_t> MemberReader::ReadUpdated(View& view, Location location, uint64_t revision,
                                                 Micros now, Member& member) {
  member.Clear();
  touches_.clear();
  const Location newest = location;
  const auto step = [&] {
    RETURN_IF_ERROR(ReadRecord(location, record_));
    AddRecord(member);
    location = record_.base;
    return absl::OkStatus();
  };
  Micros updated_from = kEndOfTime;
  do {
    RETURN_IF_ERROR(step());
    if (record_.revision > revision)
      updated_from = std::min(updated_from, record_.change.touches_from);
    for (const Version& version : record_.change.versions) {
      if (version.updated > revision) updated_from = std::min(updated_from, version.from);
    }
  } while (location != 0 && record_.revision > revision);

  std::vector<std::pair<Micros, SurrogateKey>> all;
  if (location != 0) {
    view.Release();
    ASSIGN_OR_RETURN(const Head head, view.Find(record_.key));
    if (head && head.location() == newest) all = head.Versions();
  }
  size_t left_out = 0;
  while (left_out + 1 < all.size() && all[left_out + 1].first < std::min(updated_from, now))
    ++left_out;
  absl::flat_hash_set<SurrogateKey> wanted;
  for (const auto& [from, key] : std::span(all).subspan(left_out)) wanted.insert(key);
  for (size_t seen = 0; location != 0;) {
    for (; seen < member.versions.size(); ++seen) wanted.erase(member.versions[seen].key);
    if (left_out > 0 && wanted.empty()) break;
    RETURN_IF_ERROR(step());
  }
  SortOut(member);
  if (left_out > 0) {
    std::erase_if(member.versions, [&](const Version& v) { return v.from < all[left_out].first; });
  }
  return left_out;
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
