#include "client/tables/json_object.h"

#include <simdjson.h>

#include "absl/strings/ascii.h"

namespace dimkey {
namespace {

namespace json = simdjson::ondemand;

static_assert(kJsonPadding >= simdjson::SIMDJSON_PADDING);

simdjson::error_code ReadJsonValue(json::value value, JsonField& field) {
  json::json_type type{};
  if (const auto error = value.type().get(type)) return error;
  std::string_view text;
  const auto error = type == json::json_type::string ? value.get_string().get(text)
                                                     : simdjson::to_json_string(value).get(text);
  if (error) return error;
  field.text = {text.data(), text.size()};
  if (type != json::json_type::string) field.text = absl::StripAsciiWhitespace(field.text);
  switch (type) {
    case json::json_type::string:
      field.kind = JsonField::kString;
      return simdjson::SUCCESS;
    case json::json_type::object:
      field.kind = JsonField::kObject;
      return simdjson::SUCCESS;
    case json::json_type::array:
      field.kind = JsonField::kArray;
      return simdjson::SUCCESS;
    case json::json_type::number:
      field.kind = JsonField::kNumber;
      return field.text.find_first_not_of("0123456789+-.eE") == string_view::npos
                 ? simdjson::SUCCESS
                 : simdjson::NUMBER_ERROR;
    default:
      field.kind = field.text == "null" ? JsonField::kNull : JsonField::kBoolean;
      return field.text == "null" || field.text == "true" || field.text == "false"
                 ? simdjson::SUCCESS
                 : simdjson::TAPE_ERROR;
  }
}

simdjson::error_code ReadJsonFields(json::document& document, bool array,
                                    std::vector<JsonField>& fields) {
  json::value value;
  if (array) {
    json::array elements;
    if (const auto error = document.get_array().get(elements)) return error;
    for (auto element : elements) {
      if (const auto error = element.get(value)) return error;
      if (const auto error = ReadJsonValue(value, fields.emplace_back())) return error;
    }
    return simdjson::SUCCESS;
  }
  json::object object;
  if (const auto error = document.get_object().get(object)) return error;
  for (auto member : object) {
    std::string_view name;
    if (const auto error = member.unescaped_key().get(name)) return error;
    if (const auto error = member.value().get(value)) return error;
    if (const auto error = ReadJsonValue(value, fields.emplace_back())) return error;
    fields.back().name = {name.data(), name.size()};
  }
  return simdjson::SUCCESS;
}

}  // namespace

struct JsonObject::Parser : json::parser {};

JsonObject::JsonObject() : parser_(std::make_unique<Parser>()) {}
JsonObject::~JsonObject() = default;

absl::Status JsonObject::Parse(string_view text, bool array) {
  fields_.clear();
  json::document document;
  auto error = parser_->iterate(text.data(), text.size(), text.size() + kJsonPadding).get(document);
  if (!error) error = ReadJsonFields(document, array, fields_);
  // Only the end of the text has no location.
  if (error || !document.current_location().error()) {
    return Invalid("this is not one whole JSON object, as each line must be");
  }
  return absl::OkStatus();
}

absl::Status JsonObject::Enter(const JsonField& field) {
  fields_.clear();
  if (field.kind != JsonField::kObject && field.kind != JsonField::kArray) return absl::OkStatus();
  return Parse(field.text, field.kind == JsonField::kArray);
}

JsonField JsonObject::operator[](string_view name) const {
  for (const JsonField& field : fields_) {
    if (field.name == name) return field;
  }
  return {};
}

}  // namespace dimkey
