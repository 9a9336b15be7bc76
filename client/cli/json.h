// Results as JSON Lines. Unlike in Protobuf's own JSON, numbers are numbers and enums are words.
#pragma once

#include <google/protobuf/message.h>

#include "core/base.h"
#include "dimkey/v1/export.pb.h"

namespace dimkey {

std::string JsonLine(const google::protobuf::Message& message);

// One object for each row. Decimals are strings, so that no reader rounds them.
absl::StatusOr<std::string> JsonLines(const v1::Table& table);

std::string JsonString(string_view text);

std::string JsonLookupLine(const std::string& key, SurrogateKey surrogate,
                           const std::string& reason);

}  // namespace dimkey
