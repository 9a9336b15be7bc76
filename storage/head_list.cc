#include "storage/head_list.h"

#include <algorithm>

#include "core/cores.h"
#include "storage/sort_keys.h"

namespace dimkey {
namespace {

constexpr size_t kLeastHeadPages = size_t{64} << 10;
constexpr size_t kMostHeadPages = size_t{16} << 20;
// Each table file has a thread, but also brings the next compaction nearer.
constexpr size_t kHeadsForTwoFiles = 20'000;
constexpr size_t kHeadsForEachMore = 400'000;

}  // namespace

void HeadList::AddPages(size_t size) {
  room_ = {pages_.emplace_back(std::make_shared<Pages>(size))->As<char>(), size};
  room_ = room_.subspan(KeyIndex::kFirstOffset);
}

void HeadList::Reserve(size_t count, size_t bytes) {
  entries_.reserve(count);
  AddPages(KeyIndex::CapacityFor(bytes));
}

Entry HeadList::Add(string_view entry) {
  if (entry.size() > room_.size()) {
    AddPages(std::max(KeyIndex::kFirstOffset + entry.size(),
                      std::clamp(bytes_, kLeastHeadPages, kMostHeadPages)));
  }
  std::memcpy(room_.data(), entry.data(), entry.size());
  bytes_ += entry.size();
  return entries_.emplace_back(std::exchange(room_, room_.subspan(entry.size())).data());
}

absl::Status HeadList::Generate(uint32_t dimension, size_t part, size_t parts,
                                SortedEdits::Sink sink) const {
  std::call_once(sort_, [&] {
    sorted_.reserve(entries_.size());
    for (const uint32_t i :
         SortedByKey(entries_.size(), [&](size_t at) { return entries_[at].key(); }))
      sorted_.push_back(entries_[i].data());
  });
  std::string key = keys::Heads(dimension);
  const auto edit = [&, prefix = key.size()](string_view own, std::optional<string_view> head) {
    key.resize(prefix);
    Append(key, own);
    return sink(key, head);
  };
  constexpr size_t kAhead = 16;
  auto forgotten = forgotten_.begin();
  for (size_t i = sorted_.size() * part / parts; i < sorted_.size() * (part + 1) / parts; ++i) {
    if (i + kAhead < sorted_.size()) Entry(sorted_[i + kAhead]).Prefetch();
    const Entry entry(sorted_[i]);
    for (; forgotten != forgotten_.end() && *forgotten <= entry.key(); ++forgotten) {
      if (*forgotten != entry.key()) RETURN_IF_ERROR(edit(*forgotten, std::nullopt));
    }
    RETURN_IF_ERROR(edit(entry.key(), entry.head().bytes()));
  }
  for (; forgotten != forgotten_.end(); ++forgotten)
    RETURN_IF_ERROR(edit(*forgotten, std::nullopt));
  return absl::OkStatus();
}

void HeadList::AddTo(uint32_t dimension, Transaction& transaction) const {
  if (entries_.empty() && forgotten_.empty()) return;
  const size_t parts = forgets() || entries_.size() < kHeadsForTwoFiles
                           ? 1
                           : std::min(2 + entries_.size() / kHeadsForEachMore, UsableCores());
  for (size_t part = 0; part < parts; ++part) {
    transaction.bulk.push_back(
        {Family::kKeyed, bytes_ / parts, [this, dimension, part, parts](SortedEdits::Sink sink) {
           return Generate(dimension, part, parts, sink);
         }});
  }
}

}  // namespace dimkey
