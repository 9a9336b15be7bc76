#include "core/time_parser.h"

#include <algorithm>
#include <array>
#include <chrono>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "core/display.h"
#include "core/normalise.h"

namespace dimkey {
namespace {

constexpr Micros kYearOne = -719'162 * kDay;
constexpr Micros kYearTenThousand = kEndOfTime + kDay;

std::optional<Days> MakeDay(int year, int month, int day) {
  if (year < 1 || month < 1 || month > 12 || day < 1 || day > 31) return std::nullopt;
  const auto date = std::chrono::year(year) / month / day;
  if (!date.ok()) return std::nullopt;
  return std::chrono::sys_days(date).time_since_epoch().count();
}

// Whether the eight bytes at `text` are as `shape` has them, where a 0 stands for any digit. Sets
// byte i of `pairs` to the number that bytes i and i + 1 make.
bool HasShape(const char* text, const char (&shape)[9], uint64_t& pairs) {
  uint64_t limits = 0;
  for (int i = 0; i < 8; ++i) {
    // Kept apart from the shift: GCC 12 with UBSan miscompiles the two as one expression.
    const uint64_t limit = shape[i] == '0' ? 0x76 : 0x7F;
    limits |= limit << (8 * i);
  }
  const uint64_t digits = LoadAs<uint64_t>(text) ^ LoadAs<uint64_t>(shape);
  pairs = digits * 10 + (digits >> 8);
  return ((digits | (digits + limits)) & 0x8080808080808080) == 0;
}

// Nearly every time is 2024-03-04, perhaps with 05:06:07 and a Z. This reads those without a
// branch for each character, and gives kBadTime for anything else.
Micros ReadUsualTime(string_view text) {
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t clock = 0;
  const auto at = [](uint64_t pairs, int byte) {
    return static_cast<int>(pairs >> (8 * byte) & 0xFF);
  };
  if (text.size() != 10 &&
      !((text.size() == 19 || (text.size() == 20 && text[19] == 'Z')) &&
        (text[10] == 'T' || text[10] == ' ') && HasShape(&text[11], "00:00:00", clock) &&
        at(clock, 0) < 24 && at(clock, 3) < 60 && at(clock, 6) < 60)) {
    return kBadTime;
  }
  if (!HasShape(text.data(), "0000-00-", start) || !HasShape(&text[2], "00-00-00", end))
    return kBadTime;
  const std::optional<Days> day =
      MakeDay(at(start, 0) * 100 + at(start, 2), at(end, 3), at(end, 6));
  return day ? *day * kDay + ((at(clock, 0) * 60 + at(clock, 3)) * 60 + at(clock, 6)) * kSecond
             : kBadTime;
}

// 1 to 12, or 0.
int MonthNamed(string_view word) {
  static constexpr std::array<const char*, 12> kMonths = {
      "january", "february", "march",     "april",   "may",      "june",
      "july",    "august",   "september", "october", "november", "december"};
  if (word.size() < 3) return 0;
  for (int i = 0; i < 12; ++i) {
    if (absl::StartsWithIgnoreCase(kMonths[i], word)) return i + 1;
  }
  return 0;
}

// A whole or fractional number of units.
std::optional<Micros> ParseEpoch(string_view text, v1::EpochUnit unit) {
  const string_view whole = text.substr(0, text.find('.'));
  int64_t count = 0;
  // SimpleAtoi would skip a space before the point.
  if (!absl::SimpleAtoi(whole, &count) || !absl::ascii_isdigit(whole.back())) return std::nullopt;
  std::optional<Micros> time = EpochToMicros(count, unit);
  if (!time || whole.size() == text.size()) return time;
  Micros scale = EpochToMicros(1, unit).value_or(0) * (text[0] == '-' ? -1 : 1);
  for (const char c : text.substr(whole.size() + 1)) {
    if (!absl::ascii_isdigit(c)) return std::nullopt;
    *time += (c - '0') * (scale /= 10);
  }
  return *time < kYearOne ? std::nullopt : time;
}

}  // namespace

class TimeParser::Scanner {
 public:
  struct Number {
    int value = 0;
    int digits = 0;
  };

  explicit Scanner(string_view text) : text_(text) {}

  string_view text() const { return text_; }
  bool done() const { return at_ == text_.size(); }
  char Peek() const { return done() ? '\0' : text_[at_]; }
  bool AtDigit() const { return Peek() >= '0' && Peek() <= '9'; }

  bool Take(char c) {
    if (done() || text_[at_] != c) return false;
    ++at_;
    return true;
  }

  Number TakeNumber(int max_digits) {
    Number number;
    for (; number.digits < max_digits && AtDigit(); ++number.digits) {
      number.value = number.value * 10 + (text_[at_++] - '0');
    }
    return number;
  }

  string_view TakeWord() {
    const size_t start = at_;
    while (absl::ascii_isalpha(Peek())) ++at_;
    return text_.substr(start, at_ - start);
  }

  void SkipSpaces() {
    // Recent locales put a narrow no-break space before AM and PM.
    constexpr string_view kNarrow = "\u202f";
    while (Take(' ')) {
    }
    if (Peek() == kNarrow[0] && absl::StartsWith(text_.substr(at_), kNarrow)) at_ += kNarrow.size();
  }

  void SkipSeparators() {
    while (Take(' ') || Take('-') || Take('/') || Take('.') || Take(',')) {
    }
  }

  // What follows a date: the time since midnight UTC of that date, and whether it had an offset.
  std::optional<Reading> TakeClock() {
    const bool marked = Take('T') || Take('t');
    if (!marked && !Take(',') && Peek() != ' ') return TakeZone(0, "");
    SkipSpaces();
    const Number hour = TakeNumber(2);
    Number minute{0, 2};
    Number second{0, 2};
    Micros fraction = 0;
    const bool colons = Take(':');
    if (colons || AtDigit()) {
      minute = TakeNumber(2);
      if (colons ? Take(':') : AtDigit()) {
        second = TakeNumber(2);
        if (Take('.') || Take(',')) fraction = TakeFraction();
      }
    }
    if (hour.digits == 0 || minute.digits != 2 || second.digits != 2) return std::nullopt;
    if (minute.value > 59 || second.value > 60) return std::nullopt;

    SkipSpaces();
    int hours = hour.value;
    string_view word = TakeWord();
    if (word.size() == 2) {
      const bool pm = absl::EqualsIgnoreCase(word, "pm");
      if ((!pm && !absl::EqualsIgnoreCase(word, "am")) || hours > 12) return std::nullopt;
      hours = hours % 12 + (pm ? 12 : 0);
      SkipSpaces();
      word = TakeWord();
    }
    const Micros time = ((hours * 60 + minute.value) * 60 + second.value) * kSecond + fraction;
    if (hours > 23 && time != kDay) return std::nullopt;
    return TakeZone(time, word);
  }

 private:
  Micros TakeFraction() {
    Micros fraction = 0;
    for (Micros scale = kSecond / 10; AtDigit(); scale /= 10) {
      fraction += (text_[at_++] - '0') * scale;
    }
    return fraction;
  }

  std::optional<Reading> TakeZone(Micros time, string_view word) {
    if (word.empty()) word = TakeWord();
    if (!word.empty() && word != "Z" && word != "z" && word != "UTC" && word != "GMT") {
      return std::nullopt;
    }
    if (done()) return Reading{time, !word.empty()};
    const bool ahead = Take('+');
    if (!ahead && !Take('-')) return std::nullopt;
    const Number hours = TakeNumber(2);
    Take(':');
    const Number minutes = TakeNumber(2);
    Take(':');
    const Number seconds = TakeNumber(2);
    if (!done() || hours.digits == 0 || hours.value > 23 || minutes.digits == 1 ||
        minutes.value > 59 || seconds.value > 59 || seconds.digits == 1 ||
        seconds.digits > minutes.digits) {
      return std::nullopt;
    }
    const Micros offset = ((hours.value * 60 + minutes.value) * 60 + seconds.value) * kSecond;
    return Reading{ahead ? time - offset : time + offset, true};
  }

  string_view text_;
  size_t at_ = 0;
};

TimeParser::TimeParser(absl::TimeZone zone, const v1::TimeFormat& format)
    : zone_(zone),
      utc_(zone == absl::UTCTimeZone()),
      order_(format.date_order()),
      unit_(format.epoch_unit()) {}

std::nullopt_t TimeParser::Ambiguous(string_view text, string_view advice) {
  if (ambiguity_.ok()) {
    ambiguity_ = Invalid(Quoted(text), " is ambiguous: ", advice);
    ambiguous_text_ = std::string(text);
  }
  return std::nullopt;
}

std::optional<Days> TimeParser::ParseDate(Scanner& in) {
  const Scanner::Number first = in.TakeNumber(8);
  if (first.digits == 8) {
    return MakeDay(first.value / 10000, first.value / 100 % 100, first.value % 100);
  }
  const char separator = in.Peek();
  if (first.digits == 4) {
    if (!in.Take('-') && !in.Take('/') && !in.Take('.')) return std::nullopt;
    const int month = in.AtDigit() ? in.TakeNumber(2).value : MonthNamed(in.TakeWord());
    if (!in.Take(separator)) return std::nullopt;
    return MakeDay(first.value, month, in.TakeNumber(2).value);
  }
  if (first.digits > 2) return std::nullopt;

  int day = first.value;
  int month = 0;
  bool either_order = false;
  if (first.digits > 0) in.SkipSeparators();
  if (in.AtDigit()) {
    month = in.TakeNumber(2).value;
    if (separator == ' ' || !in.Take(separator)) return std::nullopt;
    const bool guess = order_ == v1::DATE_ORDER_UNSPECIFIED && separator != '.';
    either_order = guess && day <= 12 && month <= 12 && day != month;
    if (order_ == v1::DATE_ORDER_MDY || (guess && month > 12)) std::swap(day, month);
  } else {
    month = MonthNamed(in.TakeWord());
    in.SkipSeparators();
    if (first.digits == 0) {
      // March 2024 is a month, and not the 20th of March in a year 24.
      if (Scanner(in).TakeNumber(5).digits == 4) return std::nullopt;
      day = in.TakeNumber(2).value;
    }
  }
  in.SkipSeparators();
  const Scanner::Number year = in.TakeNumber(4);
  if (year.digits == 2 && MakeDay(2000 + year.value, month, day)) {
    return Ambiguous(in.text(), "write the year with four digits");
  }
  const std::optional<Days> date = MakeDay(year.value, month, day);
  if (year.digits != 4 || !date) return std::nullopt;
  if (either_order) return Ambiguous(in.text(), "give --date-order dmy or --date-order mdy");
  return date;
}

inline std::optional<TimeParser::Reading> TimeParser::Parse(string_view text) {
  const Micros usual = ReadUsualTime(text);
  return usual != kBadTime ? Reading{usual, text.back() == 'Z'} : ParseAny(text);
}

// Flattened, so that the scanner lives in registers.
[[gnu::flatten, gnu::noinline]] std::optional<TimeParser::Reading> TimeParser::ParseAny(
    string_view text) {
  text = Trim(text);
  Scanner in(text);
  const std::optional<Days> day = ParseDate(in);
  std::optional<Reading> reading = day ? in.TakeClock() : std::nullopt;
  if (reading) {
    reading->time += *day * kDay;
    return reading;
  }
  if (unit_ != v1::EPOCH_UNIT_UNSPECIFIED) {
    if (const auto time = ParseEpoch(text, unit_)) return Reading{*time, true};
  }
  return std::nullopt;
}

Micros TimeParser::FromLocal(Micros local) const {
  if (utc_) return local;
  const int64_t seconds = FloorDivide(local, kSecond);
  return absl::ToUnixMicros(absl::FromCivil(absl::CivilSecond(1970) + seconds, zone_)) +
         (local - seconds * kSecond);
}

Days TimeParser::DayOf(Micros time) const {
  if (utc_) return static_cast<Days>(FloorDivide(time, kDay));
  return static_cast<Days>(absl::ToCivilDay(absl::FromUnixMicros(time), zone_) -
                           absl::CivilDay(1970));
}

Micros TimeParser::StartOf(Days day) const { return FromLocal(day * kDay); }

[[gnu::flatten]] std::optional<Micros> TimeParser::ParseInstant(string_view text) {
  // With a unit, 20240304 is a count like any other.
  if (unit_ != v1::EPOCH_UNIT_UNSPECIFIED) {
    if (const auto time = ParseEpoch(Trim(text), unit_)) return time;
  }
  const std::optional<Reading> reading = Parse(text);
  if (!reading) return std::nullopt;
  const Micros time = reading->absolute ? reading->time : FromLocal(reading->time);
  if (time < kYearOne || time >= kYearTenThousand) return std::nullopt;
  return time;
}

[[gnu::flatten]] std::optional<Days> TimeParser::ParseDay(string_view text) {
  const std::optional<Reading> reading = Parse(text);
  if (!reading) return std::nullopt;
  const int64_t day = reading->absolute ? DayOf(reading->time) : FloorDivide(reading->time, kDay);
  if (day * kDay < kYearOne || day * kDay >= kYearTenThousand) return std::nullopt;
  return static_cast<Days>(day);
}

[[gnu::flatten]] Micros TimeParser::ParseEventTime(string_view text) {
  const Micros time = ParseInstant(text).value_or(kBadTime);
  if (IsWithinTime(time)) return time;
  // A number that would be a time of these decades is more likely a whole column of them than
  // garbage.
  double number = 0;
  if (unit_ != v1::EPOCH_UNIT_UNSPECIFIED || !absl::SimpleAtod(text, &number)) return kBadTime;
  if ((number >= 1e9 && number < 2e9) || (number >= 1e12 && number < 2e12)) {
    Ambiguous(Trim(text), "if it counts from 1970, give --epoch-unit s, ms, us or ns");
  } else if (number >= 36'526 && number < 54'789) {
    Ambiguous(Trim(text), "if it is a spreadsheet's day number, format the column as dates");
  }
  return kBadTime;
}

Micros TimeParser::EventTimeOf(int64_t count, v1::EpochUnit unit) {
  if (unit == v1::EPOCH_UNIT_UNSPECIFIED) return ParseEventTime(absl::StrCat(count));
  const Micros time = EpochToMicros(count, unit).value_or(kBadTime);
  return IsWithinTime(time) ? time : kBadTime;
}

std::optional<Micros> EpochToMicros(int64_t count, v1::EpochUnit unit) {
  Micros time = unit == v1::EPOCH_UNIT_NS ? FloorDivide(count, 1000) : count;
  const Micros scale = unit == v1::EPOCH_UNIT_S ? kSecond : unit == v1::EPOCH_UNIT_MS ? 1000 : 1;
  if (__builtin_mul_overflow(time, scale, &time)) return std::nullopt;
  if (time < kYearOne || time >= kYearTenThousand) return std::nullopt;
  return time;
}

v1::TimeFormat WithDefaults(const v1::TimeFormat& format, const v1::ReadOptions& defaults) {
  v1::TimeFormat merged;
  merged.set_date_order(defaults.date_order());
  merged.set_epoch_unit(defaults.epoch_unit());
  merged.MergeFrom(format);
  return merged;
}

absl::StatusOr<absl::TimeZone> LoadZone(const std::string& name) {
  absl::TimeZone zone;
  // The library would also open a path, or take the zone of whichever host runs the service.
  const bool plain = absl::ascii_isupper(name[0]) && name.find_first_of(".:") == std::string::npos;
  if (name.empty() || (plain && absl::LoadTimeZone(name, &zone))) return zone;
  return Invalid("time_zone ", Quoted(name), " is not an IANA name such as Europe/Oslo");
}

}  // namespace dimkey
