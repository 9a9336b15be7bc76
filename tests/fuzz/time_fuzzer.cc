// The time parser against Abseil's, and against its own promises.
// An input is a byte that chooses the zone, the date order and the epoch unit, and then the text.
#include <array>
#include <cmath>

#include "absl/strings/numbers.h"
#include "core/time_parser.h"
#include "tests/fuzz/require.h"

namespace dimkey {
namespace {

// No offset; a half-hour change of the clocks; a skipped day; changes at midnight.
const absl::TimeZone& Zone(size_t choice) {
  static const std::array zones = {*LoadZone("UTC"), *LoadZone("Australia/Lord_Howe"),
                                   *LoadZone("Pacific/Apia"), *LoadZone("America/Sao_Paulo")};
  return zones[choice % zones.size()];
}

void CheckInstant(Micros time, TimeParser& parser) {
  const absl::Time instant = absl::FromUnixMicros(time);
  const absl::civil_year_t year = absl::ToCivilYear(instant, absl::UTCTimeZone()).year();
  Require(year >= 1 && year <= 9999, "years run from 1 to 9999, not to ", year);
  Require(parser.ParseInstant(FormatTime(time)) == time, FormatTime(time), " reads back");
}

// Abseil also reads loose text, so only text that it would have written is compared.
void CheckAgainstAbseil(string_view text, std::optional<Micros> ours, const absl::TimeZone& zone) {
  for (const char* format : {"%E4Y-%m-%d", "%E4Y-%m-%dT%H:%M:%E*S", "%E4Y/%m/%d %H:%M",
                             "%d %b %E4Y %I:%M %p", "%B %d, %E4Y"}) {
    absl::Time theirs;
    if (!absl::ParseTime(format, text, zone, &theirs, nullptr)) continue;
    const absl::civil_year_t year = absl::ToCivilYear(theirs, zone).year();
    if (year < 2 || year > 9998 || absl::FormatTime(format, theirs, zone) != text) continue;
    Require(ours == absl::ToUnixMicros(theirs), "Abseil reads ", absl::FormatTime(theirs, zone));
  }
  absl::Time theirs;
  const bool leap_second = text.find(":60") != string_view::npos;  // Abseil drops its fraction.
  if (ours && !leap_second &&
      absl::ParseTime("%E4Y-%m-%dT%H:%M:%E*S%E*z", text, &theirs, nullptr)) {
    Require(ours == absl::ToUnixMicros(theirs), "Abseil reads ", absl::FormatTime(theirs, zone));
  }
}

void CheckEpoch(string_view text, Micros ours, v1::EpochUnit unit) {
  double count = 0;
  if (!absl::SimpleAtod(text, &count)) return;
  const double theirs = count * 1e9 / std::pow(1000, static_cast<int>(unit));
  Require(std::abs(static_cast<double>(ours) - theirs) <= 1.001 + std::abs(theirs) * 1e-15,
          "a count is near ", theirs, " microseconds, not ", ours);
}

void Check(uint8_t choice, string_view text) {
  const absl::TimeZone& zone = Zone(choice);
  v1::TimeFormat format;
  format.set_date_order(static_cast<v1::DateOrder>(choice / 4 % v1::DateOrder_ARRAYSIZE));
  format.set_epoch_unit(static_cast<v1::EpochUnit>(choice / 16 % v1::EpochUnit_ARRAYSIZE));
  const bool epoch = format.epoch_unit() != v1::EPOCH_UNIT_UNSPECIFIED;
  TimeParser parser(zone, format);

  const std::optional<Micros> time = parser.ParseInstant(text);
  Require(!time || parser.ambiguity().ok(), "ambiguous text gives no time");
  CheckAgainstAbseil(text, time, zone);
  if (time) CheckInstant(*time, parser);
  if (time && epoch) CheckEpoch(text, *time, format.epoch_unit());

  Require(parser.ParseEventTime(text) == (time && IsWithinTime(*time) ? *time : kBadTime),
          "an event time is the instant, if that is within the two ends of time");

  const std::optional<Days> day = parser.ParseDay(text);
  if (!day) return;
  Require(parser.ParseDay(FormatDay(*day)) == day, FormatDay(*day), " reads back");
  // With a unit, 20240304 is a day and also a count.
  if (time && !epoch) {
    Require(parser.StartOf(*day) <= *time && *time <= parser.StartOf(*day + 1) + kDay / 24,
            FormatTime(*time), " lies in ", FormatDay(*day));
  }
}

}  // namespace
}  // namespace dimkey

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size > 0) dimkey::Check(data[0], {reinterpret_cast<const char*>(data) + 1, size - 1});
  return 0;
}
