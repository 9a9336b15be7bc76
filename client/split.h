// Cutting columns into batches that fit a request.
#pragma once

#include <span>

#include "core/base.h"
#include "dimkey/v1/column.pb.h"

namespace dimkey {

// The number of rows, if the columns are well-formed and even, and `numbers` fit them.
absl::StatusOr<size_t> CountRows(std::span<const v1::Column* const> columns,
                                 const v1::RowNumbers& numbers);

// Where a batch that starts at `begin` should end: after `max_rows`, or sooner if rows are long.
size_t BatchEnd(std::span<const v1::Column* const> columns, size_t begin, size_t rows,
                size_t max_rows);

// Rows [begin, end), in the same form. REQUIRES: CountRows accepts the column.
v1::Column Slice(const v1::Column& column, size_t begin, size_t end);
v1::RowNumbers Slice(const v1::RowNumbers& numbers, size_t begin, size_t end);

}  // namespace dimkey
