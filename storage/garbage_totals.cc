#include "storage/garbage_totals.h"

#include <algorithm>

#include "core/column.h"
#include "core/limits.h"
#include "storage/format.h"

namespace dimkey {
namespace {

// Each pass reads and writes the totals that it touches, so few large passes are best.
constexpr size_t kTotalsBytes = size_t{96} << 20;
constexpr size_t kTotalOverhead = 256;
constexpr int kSampleRows = 3;

void Accumulate(const disk::GarbageTotal& later, disk::GarbageTotal& total) {
  if (total.count() == 0) total.set_first_seen(later.first_seen());
  total.set_count(total.count() + later.count());
  total.set_last_seen(later.last_seen());
  // Row numbers mean something only within one load.
  if (later.load() != total.load()) {
    total.set_load(later.load());
    total.set_source(later.source());
    total.clear_sample_rows();
  }
  for (const uint64_t row : later.sample_rows()) {
    const auto& rows = total.sample_rows();
    if (rows.size() < kSampleRows && std::find(rows.begin(), rows.end(), row) == rows.end()) {
      total.add_sample_rows(row);
    }
  }
  if (later.untimed()) total.set_untimed(true);
  if (!later.has_earliest_time()) return;
  const bool first = !total.has_earliest_time();
  if (first || later.earliest_time() < total.earliest_time()) {
    total.set_earliest_time(later.earliest_time());
  }
  if (first || later.latest_time() > total.latest_time())
    total.set_latest_time(later.latest_time());
}

}  // namespace

TotalKey TotalKey::Parse(string_view key) {
  const size_t end = key.find('\0');
  TotalKey parsed{key.substr(0, end), static_cast<v1::MissReason>(key[end + 1]), {}};
  for (CellReader cells(key.substr(end + 2)); !cells.done();) {
    parsed.parts.push_back(TextOf(cells.Next()));
  }
  return parsed;
}

absl::Status TotalsBuilder::Add(const disk::GarbageEntry& entry) {
  disk::GarbageTotal one;
  one.set_count(1);
  one.set_first_seen(entry.logged_at());
  one.set_last_seen(entry.logged_at());
  one.set_source(entry.source());
  one.set_load(Hash64(entry.load_id(), Hash64(entry.source(), 0)) | 1);
  one.add_sample_rows(0);
  std::string key;
  for (const disk::Misses& misses : entry.references()) {
    ASSIGN_OR_RETURN(const std::vector<ColumnView> parts, ViewColumns(misses.key()));
    const std::string prefix = keys::Totals(misses.dimension());
    one.set_untimed(misses.times().empty());
    for (int i = 0; i < misses.reasons_size(); ++i) {
      key = prefix;
      RowWriter writer(key += static_cast<char>(misses.reasons(i)));
      // What is cut here stays too long to be a key.
      for (const ColumnView& part : parts) writer.Add(part[i].substr(0, kMaxKeyBytes + 1));
      one.set_sample_rows(0, misses.rows(i));
      one.clear_earliest_time();
      if (!one.untimed() && misses.times(i) != kBadTime) {
        one.set_earliest_time(misses.times(i));
        one.set_latest_time(misses.times(i));
      }
      auto total = index_.find(key);
      if (total == index_.end()) {
        totals_.emplace_back(keys_.Copy(key), one.New(&messages_));
        total = index_.insert(totals_.back()).first;
        bytes_ += key.size() + entry.source().size() + kTotalOverhead;
      }
      Accumulate(one, *total->second);
    }
  }
  return absl::OkStatus();
}

bool TotalsBuilder::full() const { return bytes_ >= kTotalsBytes; }

absl::Status TotalsBuilder::AddTo(const Database::Reader& reader, Transaction& transaction) {
  size_t bytes = 0;
  for (const auto& [key, total] : totals_) bytes += key.size() + total->ByteSizeLong();
  std::sort(totals_.begin(), totals_.end(),
            [](const auto& a, const auto& b) { return a.first < b.first; });

  absl::Status parsed;
  disk::GarbageTotal sum;
  constexpr size_t kBatch = 1024;
  std::vector<string_view> keys;
  for (size_t start = 0; start < totals_.size(); start += kBatch) {
    keys.clear();
    for (size_t i = start; i < std::min(start + kBatch, totals_.size()); ++i)
      keys.push_back(totals_[i].first);
    RETURN_IF_ERROR(reader.GetMany(Family::kKeyed, "", keys, [&](size_t i, string_view stored) {
      parsed.Update(ParseStored(stored, sum));
      Accumulate(*totals_[start + i].second, sum);
      *totals_[start + i].second = sum;
    }));
  }
  transaction.bulk.push_back({Family::kKeyed, bytes, [this](SortedEdits::Sink sink) {
                                std::string value;
                                for (const auto& [key, total] : totals_) {
                                  total->SerializeToString(&value);
                                  RETURN_IF_ERROR(sink(key, value));
                                }
                                return absl::OkStatus();
                              }});
  return parsed;
}

}  // namespace dimkey
