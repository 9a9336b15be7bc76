#include "core/time.h"

#include <chrono>

#include <google/protobuf/util/time_util.h>

#include "absl/time/clock.h"

namespace dimkey {
namespace {

// absl::FormatTime would be most of an export's time.
void AppendDigits(int64_t value, int width, std::string& out) {
  out.append(width, '0');
  for (size_t i = out.size(); value > 0 && width-- > 0; value /= 10) {
    out[--i] = static_cast<char>('0' + value % 10);
  }
}

}  // namespace

Micros Now() { return absl::ToUnixMicros(absl::FromChrono(std::chrono::system_clock::now())); }

std::string FormatDay(Days day) {
  const std::chrono::year_month_day date{std::chrono::sys_days(std::chrono::days(day))};
  std::string out;
  AppendDigits(static_cast<int>(date.year()), 4, out);
  AppendDigits(static_cast<unsigned>(date.month()), 2, out += '-');
  AppendDigits(static_cast<unsigned>(date.day()), 2, out += '-');
  return out;
}

std::string FormatTime(Micros time) {
  const int64_t day = FloorDivide(time, kDay);
  const Micros rest = time - day * kDay;
  std::string out = FormatDay(static_cast<Days>(day));
  AppendDigits(rest / kSecond / 3600, 2, out += 'T');
  AppendDigits(rest / kSecond / 60 % 60, 2, out += ':');
  AppendDigits(rest / kSecond % 60, 2, out += ':');
  if (rest % kSecond != 0) AppendDigits(rest % kSecond, 6, out += '.');
  out += 'Z';
  return out;
}

google::protobuf::Timestamp ToTimestamp(Micros time) {
  return google::protobuf::util::TimeUtil::MicrosecondsToTimestamp(time);
}

Micros FromTimestamp(const google::protobuf::Timestamp& time) {
  return google::protobuf::util::TimeUtil::TimestampToMicroseconds(time);
}

}  // namespace dimkey
