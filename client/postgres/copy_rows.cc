#include "client/postgres/copy_rows.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <utility>

#include "absl/strings/charconv.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "client/postgres/copy_text.h"
#include "core/value.h"

namespace dimkey {
namespace {

// PostgreSQL counts from 2000-01-01.
constexpr Days kPostgresEpoch = 10'957;

}  // namespace

CopyRows::CopyRows(const std::vector<PgColumn>& columns) {
  static const std::map<std::string, Wire> kWires = {
      {"text", kBytes},       {"varchar", kBytes},   {"bpchar", kBytes}, {"int2", kInt2},
      {"int4", kInt4},        {"int8", kInt8},       {"date", kDays},    {"timestamp", kTime},
      {"timestamptz", kTime}, {"numeric", kNumeric}, {"bool", kBool},    {"float8", kFloat8}};
  for (const PgColumn& column : columns) {
    const auto found = kWires.find(column.type);
    binary_ &= found != kWires.end();
    wires_.push_back(found != kWires.end() ? found->second : kBytes);
    local_.push_back(column.kind == PgColumn::kLocalTime);
  }
}

void CopyRows::SwitchToText() {
  binary_ = needs_text_ = false;
  Clear();
}

string_view CopyRows::header() const {
  return {"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\0", binary_ ? 19U : 0U};
}
string_view CopyRows::trailer() const { return binary_ ? "\xFF\xFF" : ""; }

template <typename Number>
void CopyRows::Put(Number number) {
  const uint64_t swapped =
      __builtin_bswap64(static_cast<uint64_t>(number) << (64 - 8 * sizeof number));
  Append(bytes_, BytesOf(swapped).substr(0, sizeof number));
}

template <typename Number>
bool CopyRows::PutField(Number number) {
  Put(int32_t{sizeof number});
  Put(number);
  return true;
}

CopyRows::Wire CopyRows::Next() {
  if (column_ == 0) Put(static_cast<int16_t>(wires_.size()));
  return wires_[column_++];
}

void CopyRows::EndRow() {
  if (!binary_) EndCopyRow(bytes_);
  column_ = 0;
}

void CopyRows::Add(std::optional<string_view> value, bool fitted) {
  if (!binary_) return AppendCopyValue(value, bytes_);
  const Wire wire = Next();
  if (!value) return Put(int32_t{-1});
  needs_text_ |= !fitted || !AddBinary(wire, *value);
}

void CopyRows::Add(int64_t value) {
  if (!binary_ || wires_[column_] < kInt2 || wires_[column_] > kInt8)
    return Add(absl::AlphaNum(value).Piece());
  needs_text_ |= !AddInteger(Next(), value);
}

bool CopyRows::AddInteger(Wire wire, int64_t value) {
  if (wire == kInt2) return std::in_range<int16_t>(value) && PutField(static_cast<int16_t>(value));
  if (wire == kInt4) return std::in_range<int32_t>(value) && PutField(static_cast<int32_t>(value));
  return PutField(value);
}

// As digits of base 10,000 on both sides of the point. The database drops the zeros at the ends.
bool CopyRows::AddNumeric(string_view text) {
  const bool negative = absl::ConsumePrefix(&text, "-");
  const string_view whole = text.substr(0, text.find('.'));
  const string_view fraction = absl::ClippedSubstr(text, whole.size() + 1);
  if (whole.empty() || text.size() > 1000 || !AllDigits(whole) || !AllDigits(fraction))
    return false;
  const size_t before = (whole.size() + 3) / 4;
  const size_t groups = before + (fraction.size() + 3) / 4;
  Put(static_cast<int32_t>(8 + 2 * groups));
  for (const size_t word : {groups, before - 1, size_t{negative ? 0x4000U : 0U}, fraction.size()})
    Put(static_cast<uint16_t>(word));
  const size_t padding = before * 4 - whole.size();
  for (size_t group = 0; group < groups; ++group) {
    int digits = 0;
    for (size_t i = group * 4; i < group * 4 + 4; ++i) {
      const char digit = i < padding                        ? '0'
                         : group < before                   ? whole[i - padding]
                         : i - before * 4 < fraction.size() ? fraction[i - before * 4]
                                                            : '0';
      digits = digits * 10 + (digit - '0');
    }
    Put(static_cast<uint16_t>(digits));
  }
  return true;
}

bool CopyRows::AddBinary(Wire wire, string_view text) {
  switch (wire) {
    case kBytes:
      Put(static_cast<int32_t>(text.size()));
      Append(bytes_, text);
      return true;
    case kDays: {
      const std::optional<Days> day = utc_.ParseDay(text);
      return day && PutField(*day - kPostgresEpoch);
    }
    case kTime: {
      if (local_[column_ - 1])
        text = text.substr(0, text.find_first_of("+-", string_view("yyyy-mm-dd").size()));
      const std::optional<Micros> time = utc_.ParseInstant(text);
      return time && PutField(*time - kPostgresEpoch * kDay);
    }
    case kNumeric:
      return AddNumeric(text);
    case kBool: {
      bool value = false;
      return absl::SimpleAtob(text, &value) && PutField(static_cast<int8_t>(value));
    }
    case kFloat8: {
      double value = 0;
      const auto [end, error] = absl::from_chars(text.data(), text.data() + text.size(), value);
      return error == std::errc() && end == text.data() + text.size() && std::isfinite(value) &&
             PutField(std::bit_cast<uint64_t>(value));
    }
    default: {
      const std::optional<int64_t> value = ParseInteger(text);
      return value && AddInteger(wire, *value);
    }
  }
}

}  // namespace dimkey
