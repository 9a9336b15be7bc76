#include <random>

#include <random>
#include "core/time_parser.h"

#include "tests/harness.h"

namespace dimkey {
namespace {

std::string ReadTime(const std::string& text, const std::string& zone = "UTC",
                     const v1::TimeFormat& format = {}) {
  TimeParser parser(Ok(LoadZone(zone)), format);
  const Micros time = parser.ParseEventTime(text);
  return time != kBadTime ? FormatTime(time) : parser.ambiguity().ok() ? "bad" : "ambiguous";
}

TEST(Time, ReadsEachWayOfWritingADate) {
  for (const char* date :
       {"2024-03-04", "2024/03/04", "2024-3-4", "20240304", "4.3.2024", "4 Mar 2024", "04-Mar-2024",
        "04MAR2024", "March 4, 2024", "Mar. 4 2024", "2024-Mar-04"}) {
    EXPECT_EQ(ReadTime(date), "2024-03-04T00:00:00Z") << date;
    for (const char* time :
         {" 15:06", "T15:06:00", " 3:06 PM", ", 3:06:00pm", "T150600Z", " 16:06:00.000+01:00",
          " 10:06 -0500", " 15:06:00 UTC", " 17:06:00+02", " 3:06\u202fPM "}) {
      EXPECT_EQ(ReadTime(absl::StrCat(date, time)), "2024-03-04T15:06:00Z") << date << time;
    }
  }
  EXPECT_EQ(ReadTime("2024-03-04 12:00 AM"), "2024-03-04T00:00:00Z");
  EXPECT_EQ(ReadTime("2024-03-04T24:00"), "2024-03-05T00:00:00Z");
  EXPECT_EQ(ReadTime("1969-12-31T23:59:59,123456789Z"), "1969-12-31T23:59:59.123456Z");
  EXPECT_EQ(ReadTime("13/04/2024"), "2024-04-13T00:00:00Z");
}

TEST(Time, RefusesWhatIsNoTimeOrCouldBeTwo) {
  for (const char* text :
       {"", "x", "2024", "2023-02-29", "2024-13-01", "2024-03-04 25:00", "2024-03-04 10:60",
        "2024-03-04x", "2024-03-04 13:00 PM", "2024-03-04 10:00 EST", "2024-03-04T",
        "1899-12-31T23:59:59.999999Z", "9999-12-31T00:00:00.000001Z", "0000-00-00", "March 2024",
        "2024-03-04 10:00+01::30", "2024-03-04 10:00+01:00:5"}) {
    EXPECT_EQ(ReadTime(text), "bad") << text;
  }
  EXPECT_EQ(ReadTime("1900-01-01"), FormatTime(kBeginningOfTime));
  EXPECT_EQ(ReadTime("9999-12-31"), FormatTime(kEndOfTime));
  for (const char* text :
       {"03/04/2024", "3-4-2024 10:00", "4.3.24", "04-Mar-24", "1709510400", "45355.5"}) {
    EXPECT_EQ(ReadTime(text), "ambiguous") << text;
  }
}

TEST(Time, FollowsTheFormatAndTheZone) {
  v1::TimeFormat format;
  format.set_date_order(v1::DATE_ORDER_DMY);
  EXPECT_EQ(ReadTime("03/04/2024", "UTC", format), "2024-04-03T00:00:00Z");
  EXPECT_EQ(ReadTime("04/13/2024", "UTC", format), "bad");
  format.set_epoch_unit(v1::EPOCH_UNIT_S);
  EXPECT_EQ(ReadTime("1709510400.25", "Asia/Tokyo", format), "2024-03-04T00:00:00.250000Z");
  EXPECT_EQ(ReadTime("9223372036854775807", "UTC", format), "bad");
  EXPECT_EQ(ReadTime("1709510400 .25", "UTC", format), "bad");
  TimeParser seconds(absl::UTCTimeZone(), format);
  EXPECT_EQ(FormatTime(seconds.ParseInstant("-62135596800").value()), "0001-01-01T00:00:00Z");
  EXPECT_EQ(seconds.ParseInstant("-62135596800.99"), std::nullopt);
  format.set_epoch_unit(v1::EPOCH_UNIT_NS);
  EXPECT_EQ(ReadTime("-1", "UTC", format), "1969-12-31T23:59:59.999999Z");
  EXPECT_EQ(ReadTime("2024-01-15 12:00", "Europe/Oslo"), "2024-01-15T11:00:00Z");
  // An hour that happens twice is its first time; one that is skipped is when the clocks change.
  EXPECT_EQ(ReadTime("2024-10-27 02:30", "Europe/Oslo"), "2024-10-27T00:30:00Z");
  EXPECT_EQ(ReadTime("2024-03-31 02:30", "Europe/Oslo"), "2024-03-31T01:00:00Z");
}

TEST(Time, AgreesWithAbseil) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 5000; ++i) {
    const Micros time =
        kBeginningOfTime + static_cast<Micros>(random() % (kEndOfTime - kBeginningOfTime));
    const auto zone = absl::FixedTimeZone(static_cast<int>(random() % 1440) * 60 - 43200);
    const std::string text = absl::FormatTime(absl::RFC3339_full, absl::FromUnixMicros(time), zone);
    absl::Time back;
    ASSERT_TRUE(absl::ParseTime(absl::RFC3339_full, ReadTime(text), &back, nullptr)) << text;
    ASSERT_EQ(absl::ToUnixMicros(back), time) << text;
  }
}

// A space in front takes a text past the quick way of reading the usual ones.
TEST(Time, TheUsualFormsReadAsAnyOther) {
  std::mt19937 random(1);
  TimeParser times(Ok(LoadZone("America/Sao_Paulo")), {});
  for (int i = 0; i < 50'000; ++i) {
    std::string text = FormatTime(static_cast<Micros>(random()) * kSecond)
                           .substr(0, std::array{10, 19, 20}[i % 3]);
    if (i % 4 != 0) text[random() % text.size()] = "0123456789-:/ TZ\xB0"[random() % 17];
    ASSERT_EQ(times.ParseInstant(text), times.ParseInstant(" " + text)) << text;
    ASSERT_EQ(times.ParseDay(text), times.ParseDay(" " + text)) << text;
  }
}

}  // namespace
}  // namespace dimkey
