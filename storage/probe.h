// Resolving columns of business keys against one view. Logs and creates nothing.
#pragma once

#include <span>

#include "core/column.h"
#include "core/time_parser.h"
#include "dimkey/v1/lookup.pb.h"
#include "storage/view.h"

namespace dimkey {

// Sets the revision, keys and misses of `out`. `times` has one for each row, or one for all.
// A failed read is an error, never kUnknownKey, and so is a date that `parser` finds ambiguous.
// `times_column`, if given, is where the times were read from.
// REQUIRES: one column for each key part, all of one size.
absl::Status Probe(View& view, std::span<const ColumnView* const> columns,
                   std::span<const Micros> times, TimeParser& parser, v1::ResolvedKeys& out,
                   const ColumnView* times_column = nullptr);

}  // namespace dimkey
