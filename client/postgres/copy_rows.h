// Rows for COPY, in its text format or in its binary one, which the database reads much faster.
#pragma once

#include <optional>
#include <vector>

#include "client/postgres/table.h"
#include "core/time_parser.h"

namespace dimkey {

class CopyRows {
 public:
  // Binary if every column's type is one that this can write so.
  explicit CopyRows(const std::vector<PgColumn>& columns);

  bool binary() const { return binary_; }
  // A value that only the database can read makes this true, and the bytes useless.
  bool needs_text() const { return needs_text_; }
  void SwitchToText();

  // For the next column. A value is `fitted` if ValueFitter gave it.
  void Add(std::optional<string_view> value, bool fitted = true);
  void Add(int64_t value);
  void EndRow();

  // What starts and ends a COPY's data.
  string_view header() const;
  string_view trailer() const;
  string_view bytes() const { return bytes_; }
  void Clear() { bytes_.clear(); }

 private:
  enum Wire : uint8_t { kBytes, kInt2, kInt4, kInt8, kDays, kTime, kNumeric, kBool, kFloat8 };

  Wire Next();
  bool AddBinary(Wire wire, string_view text);
  bool AddInteger(Wire wire, int64_t value);
  bool AddNumeric(string_view text);
  template <typename Number>
  void Put(Number number);
  template <typename Number>
  bool PutField(Number number);

  std::vector<Wire> wires_;
  std::vector<bool> local_;  // The column has clock readings, with no zone.
  bool binary_ = true;
  bool needs_text_ = false;
  size_t column_ = 0;
  TimeParser utc_{absl::UTCTimeZone(), {}};
  std::string bytes_;
};

}  // namespace dimkey
