#include "client/cli/json.h"

#include <nlohmann/json.hpp>

#include "core/column.h"
#include "core/display.h"
#include "core/value.h"

namespace dimkey {
namespace {

namespace pb = google::protobuf;
using Json = nlohmann::ordered_json;

Json ToJson(const pb::Message& message);

Json ValueJson(const pb::Message& m, const pb::FieldDescriptor* f, int i) {
  const pb::Reflection& r = *m.GetReflection();
  const bool list = f->is_repeated();
  switch (f->cpp_type()) {
    case pb::FieldDescriptor::CPPTYPE_MESSAGE:
      return ToJson(list ? r.GetRepeatedMessage(m, f, i) : r.GetMessage(m, f));
    case pb::FieldDescriptor::CPPTYPE_ENUM: {
      const pb::EnumValueDescriptor& value = list ? *r.GetRepeatedEnum(m, f, i) : *r.GetEnum(m, f);
      return value.number() == 0 ? Json() : Json(ShortName(value));
    }
    case pb::FieldDescriptor::CPPTYPE_STRING:
      return ValidText(list ? r.GetRepeatedString(m, f, i) : r.GetString(m, f));
    case pb::FieldDescriptor::CPPTYPE_BOOL:
      return r.GetBool(m, f);
    case pb::FieldDescriptor::CPPTYPE_INT64:
      return r.GetInt64(m, f);
    case pb::FieldDescriptor::CPPTYPE_UINT32:
      return r.GetUInt32(m, f);
    default:  // Results have no other types.
      return list ? r.GetRepeatedUInt64(m, f, i) : r.GetUInt64(m, f);
  }
}

Json ToJson(const pb::Message& message) {
  const pb::Descriptor& type = *message.GetDescriptor();
  if (&type == pb::Timestamp::descriptor()) {
    return FormatTime(FromTimestamp(static_cast<const pb::Timestamp&>(message)));
  }
  const pb::Reflection& reflection = *message.GetReflection();
  Json object = Json::object();
  for (int f = 0; f < type.field_count(); ++f) {
    const pb::FieldDescriptor* field = type.field(f);
    Json& value = object[std::string(field->name())];
    if (field->is_repeated()) {
      value = Json::array();
      for (int i = 0; i < reflection.FieldSize(message, field); ++i)
        value.push_back(ValueJson(message, field, i));
    } else if (!field->has_presence() || reflection.HasField(message, field)) {
      value = ValueJson(message, field, 0);
    }
  }
  return object;
}

}  // namespace

std::string JsonLine(const pb::Message& message) { return ToJson(message).dump() + "\n"; }

absl::StatusOr<std::string> JsonLines(const v1::Table& table) {
  ASSIGN_OR_RETURN(const std::vector<ColumnView> columns, ViewColumns(table.columns()));
  std::vector<std::string> names;
  for (const v1::Column& column : table.columns()) {
    names.push_back(absl::StrCat(names.empty() ? "{" : ",", Json(column.name()).dump(), ":"));
  }
  std::string lines;
  for (size_t row = 0; row < columns[0].size(); ++row) {
    for (int i = 0; i < table.columns_size(); ++i) {
      const string_view text = columns[i][row];
      const auto integer =
          table.types(i) == v1::VALUE_TYPE_INTEGER ? ParseInteger(text) : std::nullopt;
      lines += names[i];
      if (text.empty()) {
        lines += "null";
      } else if (integer) {
        absl::StrAppend(&lines, *integer);
      } else if (table.types(i) == v1::VALUE_TYPE_BOOLEAN && (text == "true" || text == "false")) {
        Append(lines, text);
      } else {
        lines += Json(std::string(text)).dump();
      }
    }
    lines += "}\n";
  }
  return lines;
}

std::string JsonLookupLine(const std::string& key, SurrogateKey surrogate,
                           const std::string& reason) {
  const Json line = {{"key", ValidText(key)},
                     {"surrogate_key", surrogate},
                     {"reason", reason.empty() ? Json() : Json(reason)}};
  return line.dump() + "\n";
}

}  // namespace dimkey
