#include "core/time.h"

#include <chrono>

#include <google/protobuf/util/time_util.h>

#include "absl/time/clock.h"

namespace dimkey {
namespace {

// absl::FormatTime would be most of an export's time.
template <int kWidth>
void PutDigits(uint32_t value, char* out) {
  for (int i = kWidth; i-- > 0; value /= 10) out[i] = static_cast<char>('0' + value % 10);
}

void PutDay(Days day, char* out) {
  const std::chrono::year_month_day date{std::chrono::sys_days(std::chrono::days(day))};
  PutDigits<4>(static_cast<int>(date.year()), out);
  PutDigits<2>(static_cast<unsigned>(date.month()), out + 5);
  PutDigits<2>(static_cast<unsigned>(date.day()), out + 8);
}

}  // namespace

Micros Now() { return absl::ToUnixMicros(absl::FromChrono(std::chrono::system_clock::now())); }

std::string FormatDay(Days day) {
  char text[] = "yyyy-mm-dd";
  PutDay(day, text);
  return {text, sizeof text - 1};
}

std::string FormatTime(Micros time) {
  const int64_t day = FloorDivide(time, kDay);
  const auto second = static_cast<uint32_t>((time - day * kDay) / kSecond);
  const auto fraction = static_cast<uint32_t>((time - day * kDay) % kSecond);
  char text[] = "yyyy-mm-ddThh:mm:ss.ffffffZ";
  PutDay(static_cast<Days>(day), text);
  PutDigits<2>(second / 3600, text + 11);
  PutDigits<2>(second / 60 % 60, text + 14);
  PutDigits<2>(second % 60, text + 17);
  PutDigits<6>(fraction, text + 20);
  if (fraction == 0) text[19] = 'Z';
  return {text, fraction == 0 ? 20 : sizeof text - 1};
}

google::protobuf::Timestamp ToTimestamp(Micros time) {
  return google::protobuf::util::TimeUtil::MicrosecondsToTimestamp(time);
}

Micros FromTimestamp(const google::protobuf::Timestamp& time) {
  return google::protobuf::util::TimeUtil::TimestampToMicroseconds(time);
}

}  // namespace dimkey
