#include "storage/garbage_records.h"

#include "core/column.h"

namespace dimkey {
namespace {

constexpr size_t kGarbageMessageBytes = size_t{1} << 20;

void DescribeRecord(const disk::GarbageEntry& entry, const disk::Misses& misses, int index,
                    std::span<const ColumnView> key, std::span<const ColumnView> id,
                    const ColumnView& bad_times, v1::GarbageRecord& record) {
  record.set_dimension(misses.dimension());
  record.set_fact(entry.fact());
  record.set_reference(misses.reference());
  std::vector<string_view> parts;
  for (const ColumnView& part : key) parts.push_back(part[index]);
  SetGarbageValue(parts, record);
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
    const GarbageLog& log, std::optional<uint64_t> cursor, const v1::ReadGarbageRequest& request,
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
            if (!request.dimension().empty() && misses.dimension() != request.dimension()) continue;
            if (!request.fact().empty() && entry.fact() != request.fact()) continue;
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
        // An entry may be empty, and stand for records that were erased.
        response.set_next_cursor(std::max(response.next_cursor(), offset));
        return true;
      }));
  RETURN_IF_ERROR(send(response));
  return response.next_cursor();
}

}  // namespace dimkey
