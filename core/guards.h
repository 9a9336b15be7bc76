// Limits on how much of a load may be bad, or how much of a dimension it may change.
#pragma once

#include <optional>

#include "core/base.h"

namespace dimkey {

// "3 of 40 (7.5%)".
std::string DescribeShare(uint64_t part, uint64_t whole);

// Whether `part` is more than `percent` of `whole`.
bool Exceeds(uint64_t part, uint64_t whole, double percent);

// Fails if every row was rejected, or more than the percentage.
absl::Status CheckRejectShare(uint64_t rejected, uint64_t rows, double max_percent);

// The guard against a truncated snapshot. `live` counts the members that it could have deleted.
absl::Status CheckExpiry(uint64_t expired, uint64_t live, bool empty,
                         std::optional<double> max_percent);

}  // namespace dimkey
