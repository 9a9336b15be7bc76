// Reads dates and times as people and programs write them.
#pragma once

#include <optional>

#include "absl/time/time.h"
#include "core/base.h"
#include "core/time.h"
#include "dimkey/v1/column.pb.h"

namespace dimkey {

// Reads ISO 8601 (with T or a space, any fraction, any offset), 2024/03/04, 20240304, 4.3.2024,
// 03/04/2024, 4 Mar 2024, 04-Mar-2024 and March 4, 2024, each with an optional 24- or 12-hour time,
// and epoch numbers if the format has a unit. Years run from 1 to 9999.
//
// Text that is no time gives nullopt. So does text that could be several, such as 03/04/2024
// without a date order; that also sets ambiguity(), and the caller must then fail.
class TimeParser {
 public:
  // Times without an offset, and the days of times with one, are in `zone`.
  TimeParser(absl::TimeZone zone, const v1::TimeFormat& format);

  std::optional<Micros> ParseInstant(string_view text);
  std::optional<Days> ParseDay(string_view text);

  // A time that a dimension can be asked about: kBadTime unless it is within the two ends of time.
  Micros ParseEventTime(string_view text);
  // The same for a number; `unit` defaults to the format's.
  Micros EventTimeOf(int64_t count, v1::EpochUnit unit);

  // Whether the day of any text is simply its instant's day in UTC.
  bool days_are_utc() const { return utc_ && unit_ == v1::EPOCH_UNIT_UNSPECIFIED; }
  Days DayOf(Micros time) const;
  Micros StartOf(Days day) const;

  // The first ambiguous text met, and what to do about it.
  const absl::Status& ambiguity() const { return ambiguity_; }
  const std::string& ambiguous_text() const { return ambiguous_text_; }

 private:
  struct Reading {
    Micros time;  // As if the zone were UTC, unless `absolute`.
    bool absolute;
  };
  class Scanner;

  std::optional<Reading> Parse(string_view text);
  std::optional<Reading> ParseAny(string_view text);
  std::optional<Days> ParseDate(Scanner& in);
  std::nullopt_t Ambiguous(string_view text, string_view advice);
  Micros FromLocal(Micros local) const;

  absl::TimeZone zone_;
  bool utc_;
  v1::DateOrder order_;
  v1::EpochUnit unit_;
  absl::Status ambiguity_;
  std::string ambiguous_text_;
};

// `count` units since 1970, or nullopt if that is outside the years 1 to 9999.
std::optional<Micros> EpochToMicros(int64_t count, v1::EpochUnit unit);

// `format`, with what it leaves unset taken from `defaults`.
v1::TimeFormat WithDefaults(const v1::TimeFormat& format, const v1::ReadOptions& defaults);

// The zone of an IANA name; UTC for an empty one.
absl::StatusOr<absl::TimeZone> LoadZone(const std::string& name);

}  // namespace dimkey
