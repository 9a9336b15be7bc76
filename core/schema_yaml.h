// The schema as a YAML file.
#pragma once

#include "core/base.h"
#include "dimkey/v1/schema.pb.h"

namespace dimkey {

// Fails on a misspelt field or value, naming `file` and the line. Does not run CheckSchema.
absl::StatusOr<v1::Schema> ParseSchemaYaml(const std::string& text, const std::string& file);

std::string FormatSchemaYaml(const v1::Schema& schema);

// One field of a part of a schema, on one line.
std::string FormatSchemaField(const google::protobuf::Message& message,
                              const google::protobuf::FieldDescriptor& field);

}  // namespace dimkey
