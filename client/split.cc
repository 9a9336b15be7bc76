#include "client/split.h"

#include <algorithm>

#include "core/column.h"
#include "core/limits.h"

namespace dimkey {
namespace {

constexpr size_t kBatchBytes = size_t{4} << 20;

uint32_t OffsetAt(const v1::Column& column, size_t row) {
  return LoadAs<uint32_t>(&column.offsets()[row * 4]);
}

size_t BytesIn(const v1::Column& column, size_t begin, size_t end) {
  size_t bytes = (end - begin) * 8;
  if (!column.offsets().empty()) bytes += OffsetAt(column, end) - OffsetAt(column, begin);
  for (size_t row = begin; row < end && !column.strings().empty(); ++row) {
    bytes += column.strings(static_cast<int>(row)).size();
  }
  return bytes;
}

template <typename Field>
void CopyRange(const Field& from, size_t begin, size_t end, Field& to) {
  if (!from.empty()) to.Add(from.begin() + begin, from.begin() + end);
}

void CopyBits(const std::string& from, size_t begin, size_t end, std::string& to) {
  if (from.empty()) return;
  to.resize((end - begin + 7) / 8);
  for (size_t row = begin, i = 0; row < std::min(end, from.size() * 8); ++row, ++i) {
    const int bit = from[row / 8] >> (row % 8) & 1;
    to[i / 8] = static_cast<char>(to[i / 8] | bit << (i % 8));
  }
}

}  // namespace

absl::StatusOr<size_t> CountRows(std::span<const v1::Column* const> columns,
                                 const v1::RowNumbers& numbers) {
  const size_t rows = columns.empty() ? 0 : RowsIn(*columns[0]);
  for (const v1::Column* column : columns) RETURN_IF_ERROR(CheckColumn(*column, rows));
  RETURN_IF_ERROR(CheckRowNumbers(numbers, rows));
  return rows;
}

size_t BatchEnd(std::span<const v1::Column* const> columns, size_t begin, size_t rows,
                size_t max_rows) {
  size_t count = std::min(rows - begin, std::clamp<size_t>(max_rows, 1, kMaxBatchRows));
  for (; count > 1; count /= 2) {
    size_t bytes = 0;
    for (const v1::Column* column : columns) bytes += BytesIn(*column, begin, begin + count);
    if (bytes <= kBatchBytes) break;
  }
  return begin + count;
}

v1::Column Slice(const v1::Column& column, size_t begin, size_t end) {
  v1::Column slice;
  slice.set_name(column.name());
  slice.set_unit(column.unit());
  CopyRange(column.strings(), begin, end, *slice.mutable_strings());
  CopyRange(column.integers(), begin, end, *slice.mutable_integers());
  if (!column.offsets().empty()) {
    const uint32_t base = OffsetAt(column, begin);
    slice.mutable_data()->assign(column.data().data() + base, OffsetAt(column, end) - base);
    slice.mutable_offsets()->assign(&column.offsets()[begin * 4], (end - begin + 1) * 4);
    char* const offsets = slice.mutable_offsets()->data();
    for (size_t i = 0; i <= end - begin; ++i) {
      const uint32_t offset = LoadAs<uint32_t>(offsets + i * 4) - base;
      std::memcpy(offsets + i * 4, &offset, 4);
    }
  }
  CopyBits(column.validity(), begin, end, *slice.mutable_validity());
  CopyBits(column.unavailable(), begin, end, *slice.mutable_unavailable());
  return slice;
}

v1::RowNumbers Slice(const v1::RowNumbers& numbers, size_t begin, size_t end) {
  v1::RowNumbers slice;
  if (numbers.each().empty()) slice.set_first(RowNumber(numbers, begin));
  CopyRange(numbers.each(), begin, end, *slice.mutable_each());
  return slice;
}

}  // namespace dimkey
