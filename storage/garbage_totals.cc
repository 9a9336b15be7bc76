#include "storage/garbage_totals.h"

#include <algorithm>

#include "core/column.h"
#include "core/limits.h"
#include "storage/format.h"

namespace dimkey {
namespace {

constexpr size_t kTotalsInMemory = 100'000;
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
      Accumulate(one, totals_[key]);
    }
  }
  return absl::OkStatus();
}

bool TotalsBuilder::full() const { return totals_.size() >= kTotalsInMemory; }

absl::Status TotalsBuilder::AddTo(const Database::Reader& reader, Transaction& transaction) {
  std::vector<string_view> keys;
  keys.reserve(totals_.size());
  for (const auto& [key, total] : totals_) keys.push_back(key);
  std::sort(keys.begin(), keys.end());
  absl::Status parsed;
  constexpr size_t kBatch = 1024;
  for (size_t start = 0; start < keys.size(); start += kBatch) {
    const auto batch = std::span(keys).subspan(start, std::min(kBatch, keys.size() - start));
    RETURN_IF_ERROR(reader.GetMany(Family::kKeyed, "", batch, [&](size_t i, string_view bytes) {
      disk::GarbageTotal sum;
      parsed.Update(ParseStored(bytes, sum));
      disk::GarbageTotal& later = totals_.at(batch[i]);
      Accumulate(later, sum);
      later.Swap(&sum);
    }));
  }
  for (const string_view key : keys)
    transaction.Put(Family::kKeyed, std::string(key), totals_.at(key));
  return parsed;
}

}  // namespace dimkey
