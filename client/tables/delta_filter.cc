#include "client/tables/delta_filter.h"

#include <algorithm>

#include "core/display.h"
#include "core/value.h"

namespace dimkey {
namespace {

// A row without a value has no place before or after the watermark, so it is always in the overlap.
constexpr int64_t kNoValue = INT64_MAX;

constexpr Micros kTimeOverlap = 3600 * kSecond;
constexpr int64_t kIntegerOverlap = 10'000;

template <typename Visit>
void ForEachSeen(const disk::DeltaMemo& memo, Visit visit) {
  uint64_t value = 0;
  for (int i = 0; i < std::min(memo.steps_size(), memo.hashes_size()); ++i) {
    visit(static_cast<int64_t>(value += memo.steps(i)), memo.hashes(i));
  }
}

}  // namespace

std::string WatermarkText(const disk::DeltaMemo& memo) {
  if (!memo.has_high()) return "";
  return memo.is_time() ? FormatTime(memo.high()) : absl::StrCat(memo.high());
}

absl::StatusOr<std::unique_ptr<DeltaFilter>> DeltaFilter::Make(const DeltaOptions& options,
                                                               TableReader& reader,
                                                               const absl::TimeZone& zone,
                                                               const v1::TimeFormat& format,
                                                               disk::DeltaMemo memo) {
  std::unique_ptr<DeltaFilter> filter(
      new DeltaFilter(options, reader, {zone, format}, std::move(memo)));
  filter->unit_ = format.epoch_unit();
  RETURN_IF_ERROR(Within(reader.name(), filter->Begin()));
  if (filter->floor_ != INT64_MIN)
    reader.Narrow(filter->column_, filter->floor_, *filter->is_time_, zone);
  return filter;
}

absl::Status DeltaFilter::Begin() {
  ASSIGN_OR_RETURN(column_, ColumnNames(reader_.names()).Require(options_.column));
  for (const std::string& name : reader_.names())
    columns_ += seeds_.emplace_back(Hash64(FoldName(name), 0));
  if (!options_.from.empty()) {
    const absl::StatusOr<int64_t> from = Parse(options_.from);
    if (from.ok()) floor_ = *from;
    return Within("--delta-from", from.status());
  }
  if (!memo_.column().empty() && FoldName(memo_.column()) != FoldName(options_.column)) {
    return Refused("its watermark is on ", Quoted(memo_.column()),
                   "; to start from nothing on another column, give a new --delta-name");
  }
  loaded_ = CountRows(memo_);
  if (!memo_.has_high()) return absl::OkStatus();
  RETURN_IF_ERROR(SetKind(memo_.is_time()));
  high_ = memo_.high();
  floor_ = memo_.has_floor() ? memo_.floor() : FloorBelow(*high_, false);
  return absl::OkStatus();
}

absl::Status DeltaFilter::SetKind(bool is_time) {
  is_time_ = is_time;
  if (options_.overlap.empty()) return absl::OkStatus();
  absl::Duration duration;
  if (!is_time) {
    overlap_ = ParseInteger(options_.overlap);
  } else if (absl::ParseDuration(options_.overlap, &duration)) {
    overlap_ = absl::ToInt64Microseconds(duration);
  }
  if (overlap_.value_or(-1) >= 0) return absl::OkStatus();
  return Invalid("--delta-overlap ", Quoted(options_.overlap), " is not ",
                 is_time ? "a duration such as 30m or 48h" : "a whole number", ", as ",
                 Printable(options_.column), " needs");
}

absl::StatusOr<int64_t> DeltaFilter::Parse(string_view text) {
  if (!is_time_) RETURN_IF_ERROR(SetKind(!ParseInteger(text)));
  if (const std::optional<int64_t> value =
          *is_time_ ? times_.ParseInstant(text) : ParseInteger(text)) {
    return *value;
  }
  RETURN_IF_ERROR(times_.ambiguity());
  return Invalid(Quoted(text), " is not ", *is_time_ ? "a time" : "an integer", " (",
                 Printable(options_.column), "); a delta column holds times or integers");
}

// With `widest`, the floor that this watermark or any higher one could have.
int64_t DeltaFilter::FloorBelow(int64_t high, bool widest) const {
  int64_t overlap = kIntegerOverlap;
  if (overlap_) {
    overlap = *overlap_;
  } else if (*is_time_) {
    // In a column of days, the late row has yesterday's. A day may have 25 hours.
    const bool days = widest || high == times_.StartOf(times_.DayOf(high));
    overlap = days ? kDay + kTimeOverlap : kTimeOverlap;
  } else if (unit_ != v1::EPOCH_UNIT_UNSPECIFIED) {
    overlap = std::max(overlap, kTimeOverlap * 1000 / *EpochToMicros(1000, unit_));
  }
  return high < INT64_MIN + overlap ? INT64_MIN : high - overlap;
}

// Once the source's columns have changed, rows can be told apart only by their values.
DeltaFilter::Counts DeltaFilter::CountRows(const disk::DeltaMemo& memo) const {
  Counts counts;
  counts.reserve(memo.hashes_size());
  ForEachSeen(memo, [&](int64_t value, uint64_t hash) {
    ++counts[memo.columns() == columns_ ? hash : static_cast<uint64_t>(value)];
  });
  return counts;
}

bool DeltaFilter::Consume(const disk::DeltaMemo& memo, Counts& counts, SeenRow row) const {
  const auto found =
      counts.find(memo.columns() == columns_ ? row.hash : static_cast<uint64_t>(row.value));
  if (found == counts.end() || found->second == 0) return false;
  --found->second;
  return true;
}

void DeltaFilter::Repeat(const disk::DeltaMemo& memo) {
  repeat_ = memo;
  repeated_ = CountRows(memo);
}

// The same for any order of columns, delimiter or quoting.
uint64_t DeltaFilter::HashRow(const CsvChunk& chunk, const CsvRow& row) {
  if (reader_.IsUnusable(row)) return Hash64(chunk.Raw(row), 0);
  uint64_t hash = 0;
  for (size_t i = 0; i < seeds_.size(); ++i) {
    hash += Hash64(reader_.Value(chunk, row, i, scratch_).value_or(""), seeds_[i]);
  }
  return hash;
}

absl::StatusOr<bool> DeltaFilter::Takes(const CsvChunk& chunk, const CsvRow& row) {
  const string_view text = reader_.IsUnusable(row)
                               ? ""
                               : Trim(reader_.Value(chunk, row, column_, scratch_).value_or(""));
  SeenRow seen{kNoValue, 0};
  if (!text.empty()) {
    ASSIGN_OR_RETURN(seen.value, Parse(text));
  }
  if (seen.value < floor_) return false;
  if (!options_.moves_watermark()) return true;

  seen.hash = HashRow(chunk, row);
  seen_.push_back(seen);
  // One mistyped year must not put the watermark past every row to come.
  if (seen.value != kNoValue && (!*is_time_ || seen.value <= now_)) {
    high_ = std::max(high_.value_or(seen.value), seen.value);
  }
  const bool was_there = !repeat_ || (repeat_->has_floor() && seen.value < repeat_->floor()) ||
                         Consume(*repeat_, repeated_, seen);
  return !Consume(memo_, loaded_, seen) && was_there;
}

absl::Status DeltaFilter::Apply(CsvChunk& chunk) {
  std::vector<CsvRow>& rows = chunk.scan.rows;
  auto kept = rows.begin();
  for (const CsvRow& row : rows) {
    const absl::StatusOr<bool> takes = Takes(chunk, row);
    if (!takes.ok()) return Within(DescribeRow(reader_.name(), row.line), takes.status());
    if (*takes) *kept++ = row;
  }
  dropped_ += rows.end() - kept;
  rows.erase(kept, rows.end());
  if (seen_.size() >= prune_at_ && high_) {
    const int64_t floor = FloorBelow(*high_, true);
    std::erase_if(seen_, [&](const SeenRow& row) { return row.value < floor; });
    prune_at_ = std::max(prune_at_, 2 * seen_.size());
  }
  return absl::OkStatus();
}

disk::DeltaMemo DeltaFilter::Finish() {
  disk::DeltaMemo next;
  next.set_column(options_.column);
  next.set_columns(columns_);
  if (high_) {
    next.set_is_time(*is_time_);
    next.set_high(*high_);
    // Nothing is known of the rows below the last floor, so a wider overlap takes hold gradually.
    next.set_floor(std::max(floor_, FloorBelow(*high_, false)));
  }
  // A file may lack a row tonight and repeat it tomorrow.
  ForEachSeen(memo_, [&](int64_t value, uint64_t hash) {
    if (memo_.columns() == columns_ && Consume(memo_, loaded_, {value, hash}))
      seen_.push_back({value, hash});
  });
  std::erase_if(seen_, [&](const SeenRow& row) { return high_ && row.value < next.floor(); });
  std::sort(seen_.begin(), seen_.end());
  uint64_t before = 0;
  for (const SeenRow& row : seen_) {
    next.add_steps(row.value - std::exchange(before, row.value));
    next.add_hashes(row.hash);
  }
  return next;
}

std::string DeltaFilter::Describe() const {
  const std::string left_out =
      dropped_ == 0 ? "" : absl::StrCat("; left out ", dropped_, " earlier row(s)");
  if (!options_.moves_watermark()) return absl::StrCat("the watermark has not moved", left_out);
  disk::DeltaMemo now;
  now.set_is_time(is_time_.value_or(false));
  if (high_) now.set_high(*high_);
  return absl::StrCat("the watermark on ", options_.column, " was ",
                      memo_.has_high() ? WatermarkText(memo_) : "unset", " and is ",
                      high_ ? WatermarkText(now) : "unset", left_out);
}

}  // namespace dimkey
