#include "storage/garbage_report.h"

#include <algorithm>
#include <map>

#include "core/limits.h"
#include "storage/garbage_totals.h"
#include "storage/probe.h"

namespace dimkey {
namespace {

constexpr size_t kGarbageMessageBytes = size_t{1} << 20;
constexpr size_t kRankedGroups = 100'000;
constexpr size_t kGroupsInMessage = 1000;

template <typename Message>
void SetValue(std::span<const string_view> parts, Message& out) {
  out.set_value(ValidText(JoinKey(parts).substr(0, 2 * kMaxKeyBytes)));
  for (const string_view part : parts) out.add_raw_value(std::string(part));
}

struct Total {
  std::string key;
  disk::GarbageTotal sums;
};

bool RanksBefore(const Total& a, const Total& b) {
  return a.sums.count() != b.sums.count() ? a.sums.count() > b.sums.count() : a.key < b.key;
}

// Marks the groups that would resolve now. All are of one dimension.
absl::Status MarkResolved(Dimension& dimension,
                          std::span<const std::pair<const Total*, v1::GarbageGroup*>> groups) {
  View view = dimension.Read(groups.size());
  Columns keys;
  for (size_t i = 0; i < view.spec().key_parts; ++i) keys.Add();
  std::vector<Micros> times;
  std::vector<v1::GarbageGroup*> asked;
  for (const auto& [total, group] : groups) {
    if (group->reason() == v1::MISS_REASON_BAD_TIME || group->raw_value_size() != keys.size())
      continue;
    group->set_status(v1::GARBAGE_STATUS_RESOLVED);
    const auto ask = [&, group = group](Micros time) {
      for (int i = 0; i < keys.size(); ++i) AppendText(keys[i], group->raw_value(i));
      times.push_back(time);
      asked.push_back(group);
    };
    if (total->sums.untimed() || !total->sums.has_earliest_time()) ask(view.Clock());
    if (total->sums.has_earliest_time()) {
      ask(total->sums.earliest_time());
      ask(total->sums.latest_time());
    }
  }
  ASSIGN_OR_RETURN(const std::vector<ColumnView> views, ViewColumns(keys));
  std::vector<const ColumnView*> columns;
  columns.reserve(views.size());
  for (const ColumnView& column : views) columns.push_back(&column);
  TimeParser parser = view.spec().Times();
  v1::ResolvedKeys result;
  // A date that is ambiguous without its load's options misses, and so stays open.
  absl::Status probed = Probe(view, columns, times, parser, result);
  if (probed != parser.ambiguity()) return probed;
  for (const uint32_t row : result.miss_rows()) asked[row]->set_status(v1::GARBAGE_STATUS_OPEN);
  return absl::OkStatus();
}

absl::Status DescribeGroups(const Catalog& catalog, std::span<const Total> totals,
                            v1::ReportGarbageResponse& response) {
  response.clear_groups();
  std::map<string_view, std::vector<std::pair<const Total*, v1::GarbageGroup*>>> by_dimension;
  for (const Total& total : totals) {
    const TotalKey key = TotalKey::Parse(total.key);
    v1::GarbageGroup& group = *response.add_groups();
    group.set_dimension(std::string(key.dimension));
    SetValue(key.parts, group);
    group.set_reason(key.reason);
    group.set_count(total.sums.count());
    group.set_status(v1::GARBAGE_STATUS_OPEN);
    *group.mutable_first_seen() = ToTimestamp(total.sums.first_seen());
    *group.mutable_last_seen() = ToTimestamp(total.sums.last_seen());
    group.set_source(total.sums.source());
    *group.mutable_sample_rows() = total.sums.sample_rows();
    by_dimension[key.dimension].emplace_back(&total, &group);
  }
  for (const auto& [name, groups] : by_dimension) {
    const absl::StatusOr<Dimension*> dimension = catalog.FindDimension(name);
    if (dimension.ok()) RETURN_IF_ERROR(MarkResolved(**dimension, groups));
  }
  return absl::OkStatus();
}

void DescribeRecord(const disk::GarbageEntry& entry, const disk::Misses& misses, int index,
                    std::span<const ColumnView> key, std::span<const ColumnView> id,
                    const ColumnView& bad_times, v1::GarbageRecord& record) {
  record.set_dimension(misses.dimension());
  record.set_fact(entry.fact());
  record.set_reference(misses.reference());
  std::vector<string_view> parts;
  for (const ColumnView& part : key) parts.push_back(part[index]);
  SetValue(parts, record);
  record.set_reason(misses.reasons(index));
  if (!misses.times().empty() && misses.times(index) != kBadTime) {
    *record.mutable_event_time() = ToTimestamp(misses.times(index));
  } else if (!misses.times().empty()) {
    record.set_bad_time(ValidText(bad_times[index]));
  }
  record.set_load_id(entry.load_id());
  record.set_source(entry.source());
  record.set_row(misses.rows(index));
  for (const ColumnView& part : id) record.add_fact_id(std::string(part[index]));
  *record.mutable_logged_at() = ToTimestamp(entry.logged_at());
}

}  // namespace

absl::StatusOr<uint64_t> ReadGarbage(
    const GarbageLog& log, std::optional<uint64_t> cursor, const std::string& dimension,
    absl::FunctionRef<absl::Status(v1::ReadGarbageResponse&)> send) {
  v1::ReadGarbageResponse response;
  response.set_next_cursor(cursor.value_or(log.Status().first_offset()));
  size_t bytes = 0;
  RETURN_IF_ERROR(log.Read(
      cursor, [&](uint64_t offset, const disk::GarbageEntry& entry) -> absl::StatusOr<bool> {
        for (const disk::Misses& misses : entry.references()) {
          ASSIGN_OR_RETURN(const std::vector<ColumnView> key, ViewColumns(misses.key()));
          ASSIGN_OR_RETURN(const std::vector<ColumnView> id, ViewColumns(misses.id()));
          ASSIGN_OR_RETURN(const ColumnView bad_times,
                           ColumnView::Of(misses.bad_times(), misses.times_size()));
          for (int i = 0; i < misses.reasons_size(); ++i, ++offset) {
            if (offset < response.next_cursor()) continue;
            response.set_next_cursor(offset + 1);
            if (!dimension.empty() && misses.dimension() != dimension) continue;
            v1::GarbageRecord& record = *response.add_records();
            record.set_offset(offset);
            DescribeRecord(entry, misses, i, key, id, bad_times, record);
            bytes += record.ByteSizeLong();
            if (bytes < kGarbageMessageBytes) continue;
            RETURN_IF_ERROR(send(response));
            response.clear_records();
            bytes = 0;
          }
        }
        return true;
      }));
  RETURN_IF_ERROR(send(response));
  return response.next_cursor();
}

absl::Status ReportGarbage(const Catalog& catalog, GarbageLog& log,
                           const v1::ReportGarbageRequest& request,
                           absl::FunctionRef<absl::Status(v1::ReportGarbageResponse&)> send) {
  ASSIGN_OR_RETURN(const Database::Reader reader, log.Totals());
  const std::string own = request.dimension().empty() ? "" : request.dimension() + '\0';
  Total total;
  const auto scan = [&](auto visit) {
    return reader.Scan(Family::kKeyed, keys::kTotals + own, "",
                       [&](string_view key, string_view bytes) -> absl::StatusOr<bool> {
                         total.key = own;
                         Append(total.key, key);
                         RETURN_IF_ERROR(ParseStored(bytes, total.sums));
                         return visit();
                       });
  };
  const uint64_t limit = request.limit() == 0 ? UINT64_MAX : request.limit();

  v1::ReportGarbageResponse response;
  std::vector<Total> ranked;  // A heap, with the last in rank on top.
  RETURN_IF_ERROR(scan([&] {
    response.set_total_groups(response.total_groups() + 1);
    response.set_total_count(response.total_count() + total.sums.count());
    if (ranked.size() == std::min<uint64_t>(limit, kRankedGroups)) {
      if (!RanksBefore(total, ranked.front())) return true;
      std::pop_heap(ranked.begin(), ranked.end(), RanksBefore);
      ranked.pop_back();
    }
    ranked.push_back(total);
    std::push_heap(ranked.begin(), ranked.end(), RanksBefore);
    return true;
  }));
  std::sort_heap(ranked.begin(), ranked.end(), RanksBefore);

  std::vector<Total> page;
  uint64_t sent = 0;
  const auto flush = [&] {
    RETURN_IF_ERROR(DescribeGroups(catalog, page, response));
    RETURN_IF_ERROR(send(response));
    page.clear();
    return absl::OkStatus();
  };
  const auto add = [&](const Total& next) -> absl::StatusOr<bool> {
    if (page.size() == kGroupsInMessage) RETURN_IF_ERROR(flush());
    page.push_back(next);
    return ++sent < limit;
  };
  for (const Total& next : ranked) RETURN_IF_ERROR(add(next).status());
  if (sent < std::min(limit, response.total_groups())) {
    RETURN_IF_ERROR(scan([&] { return RanksBefore(ranked.back(), total) ? add(total) : true; }));
  }
  return flush();
}

}  // namespace dimkey
