#include "client/cli/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/column.h"
#include "core/display.h"
#include "core/value.h"

namespace dimkey {
namespace {

namespace pb = google::protobuf;

// Lines are appended piece by piece: building a tree for each would be most of a report's time.
void AppendString(string_view text, std::string& out) {
  const auto plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::all_of(text.begin(), text.end(), plain)) {
    Append(out += '"', text);
    out += '"';
  } else {
    out += nlohmann::json(ValidText(text)).dump();
  }
}

void AppendMessage(const pb::Message& message, std::string& out);

void AppendValue(const pb::Message& m, const pb::FieldDescriptor* f, int i, std::string& out) {
  const pb::Reflection& r = *m.GetReflection();
  const bool list = f->is_repeated();
  switch (f->cpp_type()) {
    case pb::FieldDescriptor::CPPTYPE_MESSAGE:
      return AppendMessage(list ? r.GetRepeatedMessage(m, f, i) : r.GetMessage(m, f), out);
    case pb::FieldDescriptor::CPPTYPE_ENUM: {
      const pb::EnumValueDescriptor& value = list ? *r.GetRepeatedEnum(m, f, i) : *r.GetEnum(m, f);
      return value.number() == 0 ? Append(out, "null") : AppendString(ShortName(value), out);
    }
    case pb::FieldDescriptor::CPPTYPE_STRING:
      return AppendString(list ? r.GetRepeatedString(m, f, i) : r.GetString(m, f), out);
    case pb::FieldDescriptor::CPPTYPE_BOOL:
      return Append(out, r.GetBool(m, f) ? "true" : "false");
    case pb::FieldDescriptor::CPPTYPE_INT64:
      return absl::StrAppend(&out, r.GetInt64(m, f));
    case pb::FieldDescriptor::CPPTYPE_UINT32:
      return absl::StrAppend(&out, r.GetUInt32(m, f));
    default:  // Results have no other types.
      return absl::StrAppend(&out, list ? r.GetRepeatedUInt64(m, f, i) : r.GetUInt64(m, f));
  }
}

void AppendMessage(const pb::Message& message, std::string& out) {
  const pb::Descriptor& type = *message.GetDescriptor();
  if (type.well_known_type() == pb::Descriptor::WELLKNOWNTYPE_TIMESTAMP) {
    return AppendString(FormatTime(FromTimestamp(static_cast<const pb::Timestamp&>(message))), out);
  }
  const pb::Reflection& reflection = *message.GetReflection();
  for (int f = 0; f < type.field_count(); ++f) {
    const pb::FieldDescriptor* field = type.field(f);
    absl::StrAppend(&out, f == 0 ? "{\"" : ",\"", field->name(), "\":");
    if (field->is_repeated()) {
      out += '[';
      for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
        AppendValue(message, field, i, i == 0 ? out : out += ',');
      }
      out += ']';
    } else if (!field->has_presence() || reflection.HasField(message, field)) {
      AppendValue(message, field, 0, out);
    } else {
      out += "null";
    }
  }
  out += '}';
}

}  // namespace

std::string JsonLine(const pb::Message& message) {
  std::string line;
  line.reserve(512);
  AppendMessage(message, line);
  line += '\n';
  return line;
}

absl::StatusOr<std::string> JsonLines(const v1::Table& table) {
  ASSIGN_OR_RETURN(const std::vector<ColumnView> columns, ViewColumns(table.columns()));
  std::vector<std::string> names;
  for (const v1::Column& column : table.columns()) {
    std::string& name = names.emplace_back(names.empty() ? "{" : ",");
    AppendString(column.name(), name);
    name += ':';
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
        AppendString(text, lines);
      }
    }
    lines += "}\n";
  }
  return lines;
}

std::string JsonString(string_view text) {
  std::string json;
  AppendString(text, json);
  return json;
}

std::string JsonLookupLine(const std::string& key, SurrogateKey surrogate,
                           const std::string& reason) {
  std::string line = R"({"key":)";
  AppendString(key, line);
  absl::StrAppend(&line, R"(,"surrogate_key":)", surrogate, R"(,"reason":)",
                  reason.empty() ? "null" : '"' + reason + '"', "}\n");
  return line;
}

}  // namespace dimkey
