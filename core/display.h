// Users' text on its way to people: in messages, reports and terminals.
#pragma once

#include <span>

#include <google/protobuf/descriptor.h>
#include <google/protobuf/generated_enum_reflection.h>

#include "core/base.h"

namespace dimkey {

// `bytes` as valid UTF-8: a byte that is not becomes \xNN.
std::string ValidText(string_view bytes);

// As ValidText, and control and direction-changing characters are spelled out too, so that a
// terminal shows them and does not obey them.
std::string Printable(string_view bytes);

// For a message: printable, in quotes, and cut short if long.
std::string Quoted(string_view bytes);

// "customers.csv line 12", or "row 12" if the source has no name.
std::string DescribeRow(string_view source, uint64_t row);

// Appends `field`, in quotes if CSV needs them.
void AppendCsvField(string_view field, char delimiter, std::string& out);

// A key as people write it: a single part as it is, several as a CSV row.
std::string JoinKey(std::span<const string_view> parts);

// An enum value as the schema file and reports spell it: ON_UNKNOWN_INFER is "infer".
std::string ShortName(const google::protobuf::EnumValueDescriptor& value);

template <typename Enum>
std::string ShortName(Enum value) {
  return ShortName(*google::protobuf::GetEnumDescriptor<Enum>()->FindValueByNumber(value));
}

}  // namespace dimkey
