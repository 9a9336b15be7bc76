#include "core/schema_yaml.h"

#include <yaml-cpp/yaml.h>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/display.h"
#include "core/limits.h"
#include "core/normalise.h"

namespace dimkey {
namespace {

namespace pb = google::protobuf;

// Fills a message from YAML by reflection, so that the proto is the only list of fields.
class YamlReader {
 public:
  explicit YamlReader(const std::string& file) : file_(file) {}

  absl::Status ReadMessage(const YAML::Node& node, pb::Message& message) {
    const pb::Descriptor& type = *message.GetDescriptor();
    if (!node.IsMap())
      return Error(node, "expected fields such as ", type.field(0)->name(), ": ...");
    absl::flat_hash_set<std::string> seen;
    for (const auto& pair : node) {
      const std::string& name = pair.first.Scalar();
      const pb::FieldDescriptor* field = type.FindFieldByName(name);
      if (field == nullptr) {
        std::vector<std::string> names(type.field_count());
        for (int i = 0; i < type.field_count(); ++i) names[i] = type.field(i)->name();
        return Error(pair.first, "unknown field ", Quoted(name), "; the fields here are ",
                     absl::StrJoin(names, ", "));
      }
      if (!seen.insert(name).second) return Error(pair.first, name, " is given twice");
      if (pair.second.IsNull()) {
        if (field->message_type() != nullptr) continue;
        return Error(pair.first, name, " has no value; put text such as null in quotes");
      }
      if (field->is_repeated() && pair.second.IsSequence()) {
        for (const YAML::Node& item : pair.second)
          RETURN_IF_ERROR(ReadValue(item, *field, message));
      } else {
        RETURN_IF_ERROR(ReadValue(pair.second, *field, message));
      }
    }
    return absl::OkStatus();
  }

 private:
  template <typename... Parts>
  absl::Status Error(const YAML::Node& node, const Parts&... parts) const {
    return Invalid(DescribeRow(file_, node.Mark().line + 1), ": ", parts...);
  }

  absl::Status ReadValue(const YAML::Node& node, const pb::FieldDescriptor& field,
                         pb::Message& message) {
    // Aliases can make a small file stand for a huge one.
    if (++values_ > kMaxSchemaBytes / 4) return Error(node, "the schema is too large");
    const pb::Reflection& r = *message.GetReflection();
    const bool list = field.is_repeated();
    if (field.message_type() != nullptr) {
      return ReadMessage(
          node, list ? *r.AddMessage(&message, &field) : *r.MutableMessage(&message, &field));
    }
    if (!node.IsScalar()) return Error(node, field.name(), " needs a plain value here");
    const std::string& text = node.Scalar();
    if (const pb::EnumDescriptor* type = field.enum_type()) {
      std::vector<std::string> names;
      for (int i = 1; i < type->value_count(); ++i) {
        names.push_back(ShortName(*type->value(i)));
        if (names.back() != absl::AsciiStrToLower(text)) continue;
        list ? r.AddEnum(&message, &field, type->value(i))
             : r.SetEnum(&message, &field, type->value(i));
        return absl::OkStatus();
      }
      return Error(node, field.name(), " is one of ", absl::StrJoin(names, ", "), ", not ",
                   Quoted(text));
    }
    bool flag = false;
    int64_t number = 0;
    uint32_t count = 0;
    if (field.cpp_type() == pb::FieldDescriptor::CPPTYPE_STRING) {
      if (!IsUtf8(text)) return Error(node, Quoted(text), " is not UTF-8; save the file as UTF-8");
      list ? r.AddString(&message, &field, text) : r.SetString(&message, &field, text);
    } else if (field.cpp_type() == pb::FieldDescriptor::CPPTYPE_BOOL) {
      if (!absl::SimpleAtob(text, &flag)) return Error(node, field.name(), " is true or false");
      r.SetBool(&message, &field, flag);
    } else if (field.cpp_type() == pb::FieldDescriptor::CPPTYPE_INT64 &&
               absl::SimpleAtoi(text, &number)) {
      r.SetInt64(&message, &field, number);
    } else if (absl::SimpleAtoi(text, &count)) {
      r.SetUInt32(&message, &field, count);
    } else {
      return Error(node, field.name(), " is a whole number, not ", Quoted(text));
    }
    return absl::OkStatus();
  }

  const std::string& file_;
  size_t values_ = 0;
};

void EmitMessage(const pb::Message& message, YAML::Emitter& out);

void EmitValue(const pb::Message& message, const pb::FieldDescriptor& field, int index,
               YAML::Emitter& out) {
  const pb::Reflection& r = *message.GetReflection();
  const bool list = field.is_repeated();
  switch (field.cpp_type()) {
    case pb::FieldDescriptor::CPPTYPE_MESSAGE:
      EmitMessage(
          list ? r.GetRepeatedMessage(message, &field, index) : r.GetMessage(message, &field), out);
      break;
    case pb::FieldDescriptor::CPPTYPE_ENUM:
      out << ShortName(list ? *r.GetRepeatedEnum(message, &field, index)
                            : *r.GetEnum(message, &field));
      break;
    case pb::FieldDescriptor::CPPTYPE_STRING:
      out << (list ? r.GetRepeatedString(message, &field, index) : r.GetString(message, &field));
      break;
    case pb::FieldDescriptor::CPPTYPE_BOOL:
      out << r.GetBool(message, &field);
      break;
    case pb::FieldDescriptor::CPPTYPE_INT64:
      out << r.GetInt64(message, &field);
      break;
    default:
      out << r.GetUInt32(message, &field);
  }
}

void EmitField(const pb::Message& message, const pb::FieldDescriptor& field, YAML::Emitter& out) {
  if (!field.is_repeated()) return EmitValue(message, field, 0, out);
  if (field.message_type() == nullptr) out << YAML::Flow;
  out << YAML::BeginSeq;
  for (int i = 0; i < message.GetReflection()->FieldSize(message, &field); ++i) {
    EmitValue(message, field, i, out);
  }
  out << YAML::EndSeq;
}

void EmitMessage(const pb::Message& message, YAML::Emitter& out) {
  const pb::Descriptor* type = message.GetDescriptor();
  if (type != v1::Schema::descriptor() && type != v1::Dimension::descriptor() &&
      type != v1::Fact::descriptor()) {
    out << YAML::Flow;
  }
  std::vector<const pb::FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  out << YAML::BeginMap;
  for (const pb::FieldDescriptor* field : fields) {
    out << YAML::Key << std::string(field->name()) << YAML::Value;
    EmitField(message, *field, out);
  }
  out << YAML::EndMap;
}

}  // namespace

absl::StatusOr<v1::Schema> ParseSchemaYaml(const std::string& text, const std::string& file) {
  if (text.size() > kMaxSchemaBytes) {
    return Invalid(Printable(file), " is past the limit of ", kMaxSchemaBytes,
                   " bytes for a schema");
  }
  // yaml-cpp does not take a lone CR for a line end. In UTF-16, which it reads, there are NULs.
  const bool only_cr = text.find_first_of(std::string("\n\0", 2)) == std::string::npos;
  v1::Schema schema;
  try {
    std::vector<YAML::Node> documents =
        YAML::LoadAll(only_cr ? absl::StrReplaceAll(text, {{"\r", "\n"}}) : text);
    std::erase_if(documents, [](const YAML::Node& node) { return node.IsNull(); });
    if (documents.size() != 1) {
      return Invalid(Printable(file),
                     documents.empty() ? " is empty" : " has more than one document");
    }
    RETURN_IF_ERROR(YamlReader(file).ReadMessage(documents[0], schema));
  } catch (const YAML::Exception& error) {
    return Invalid(DescribeRow(file, error.mark.line + 1), ": not YAML: ", Printable(error.msg),
                   absl::StrContains(text, '\t') ? "; indent with spaces, not tabs" : "",
                   absl::StrContains(text, "\u00a0")
                       ? "; the file has no-break spaces, which are not spaces to YAML"
                       : "");
  }
  return schema;
}

std::string FormatSchemaYaml(const v1::Schema& schema) {
  YAML::Emitter out;
  EmitMessage(schema, out);
  return absl::StrCat(out.c_str(), "\n");
}

std::string FormatSchemaField(const pb::Message& message, const pb::FieldDescriptor& field) {
  if (!field.is_repeated() && !message.GetReflection()->HasField(message, &field)) return "none";
  YAML::Emitter out;
  out.SetSeqFormat(YAML::Flow);
  EmitField(message, field, out);
  return out.c_str();
}

}  // namespace dimkey
