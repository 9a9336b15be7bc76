// Typed values, which are kept as text.
#pragma once

#include <optional>

#include "core/base.h"
#include "core/normalise.h"
#include "core/time_parser.h"
#include "dimkey/v1/schema.pb.h"

namespace dimkey {

bool AllDigits(string_view text);

// Reads 7, +7, 007 and 7.0, but not 7.5. Never goes through a double.
std::optional<int64_t> ParseInteger(string_view text);

// The form in which a value is stored: text and decimals as they came, other types in their one
// standard spelling, and null as empty text. nullopt if `text` is not of the type.
// The result points into `text` or `scratch`.
std::optional<string_view> StoredValue(string_view text, v1::ValueType type, TimeParser& times,
                                       std::string& scratch);

// Whether going from one stored value to the other is no change.
bool SameValue(string_view a, string_view b, v1::ValueType type, IgnoreSet ignore);

// Why StoredValue refused `text`: `"7.5" is not an integer`.
std::string DescribeBadValue(string_view text, v1::ValueType type);

}  // namespace dimkey
