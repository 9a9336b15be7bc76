#include "core/calendar.h"

#include <algorithm>

#include "absl/time/civil_time.h"
#include "absl/time/time.h"
#include "core/row.h"
#include "core/time_parser.h"

namespace dimkey {
namespace {

SurrogateKey DigitsOf(string_view date) {
  SurrogateKey key = 0;
  for (const char c : date) key = c == '-' ? key : key * 10 + (c - '0');
  return key;
}

}  // namespace

absl::StatusOr<Calendar> Calendar::Make(const v1::Calendar& definition) {
  TimeParser parser(absl::UTCTimeZone(), {});
  const std::optional<Days> first = parser.ParseDay(definition.from());
  const std::optional<Days> last = parser.ParseDay(definition.to());
  if (!first || !last || *first > *last) {
    return Invalid("a calendar needs from and to, as yyyy-mm-dd and in that order");
  }
  if (definition.fiscal_year_start() > 12) {
    return Invalid("fiscal_year_start is a month from 1 to 12");
  }
  return Calendar{*first, *last, DayDigits(*first), DayDigits(*last),
                  std::max(1, static_cast<int>(definition.fiscal_year_start()))};
}

const v1::Dimension& Calendar::Shape() {
  static const v1::Dimension kShape = [] {
    v1::Dimension shape;
    v1::KeyPart& key = *shape.add_key();
    key.set_name("date");
    key.set_type(v1::VALUE_TYPE_DATE);
    const auto add = [&](v1::ValueType type, std::initializer_list<const char*> names) {
      for (const char* name : names) {
        v1::Attribute& attribute = *shape.add_attributes();
        attribute.set_name(name);
        attribute.set_type(type);
        attribute.set_scd(v1::SCD_0);
      }
    };
    add(v1::VALUE_TYPE_INTEGER,
        {"year", "quarter", "month", "day_of_month", "day_of_year", "day_of_week", "iso_year",
         "iso_week", "fiscal_year", "fiscal_quarter", "fiscal_month"});
    add(v1::VALUE_TYPE_TEXT, {"month_name", "day_name"});
    add(v1::VALUE_TYPE_BOOLEAN, {"is_weekend", "is_month_end"});
    return shape;
  }();
  return kShape;
}

SurrogateKey Calendar::KeyOf(string_view date) const {
  const SurrogateKey key = DigitsOf(date);
  return key >= first_key && key <= last_key ? key : kUnknownKey;
}

std::string Calendar::RowOf(Days day) const {
  static constexpr const char* kMonths[] = {"January",   "February", "March",    "April",
                                            "May",       "June",     "July",     "August",
                                            "September", "October",  "November", "December"};
  static constexpr const char* kDays[] = {"Monday", "Tuesday",  "Wednesday", "Thursday",
                                          "Friday", "Saturday", "Sunday"};
  const absl::CivilDay date = absl::CivilDay(1970) + day;
  const int weekday = static_cast<int>(absl::GetWeekday(date));  // Monday is 0.
  // An ISO week belongs to the year that holds its Thursday.
  const absl::CivilDay thursday = date + (3 - weekday);
  const int fiscal_month = (date.month() - fiscal_year_start + 12) % 12;
  const bool ends_next_year = fiscal_year_start > 1 && date.month() >= fiscal_year_start;

  std::string row;
  RowWriter writer(row);
  writer.Add(FormatDay(day));
  for (const int64_t number : std::initializer_list<int64_t>{
           date.year(), (date.month() - 1) / 3 + 1, date.month(), date.day(),
           absl::GetYearDay(date), weekday + 1, thursday.year(),
           (absl::GetYearDay(thursday) - 1) / 7 + 1, date.year() + (ends_next_year ? 1 : 0),
           fiscal_month / 3 + 1, fiscal_month + 1}) {
    writer.Add(absl::AlphaNum(number).Piece());
  }
  writer.Add(kMonths[date.month() - 1]);
  writer.Add(kDays[weekday]);
  writer.Add(weekday >= 5 ? "true" : "false");
  writer.Add((date + 1).day() == 1 ? "true" : "false");
  return row;
}

}  // namespace dimkey
