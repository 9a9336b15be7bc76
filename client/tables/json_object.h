// One level of a JSON object. Numbers keep their digits, and never pass through a double.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/base.h"

namespace dimkey {

// The readable bytes that must follow any text that JsonObject parses.
inline constexpr size_t kJsonPadding = 64;

struct JsonField {
  enum Kind { kNull, kString, kNumber, kBoolean, kObject, kArray };

  std::optional<string_view> value() const {
    return kind == kNull ? std::nullopt : std::optional(text);
  }

  string_view name;
  Kind kind = kNull;
  string_view text;  // A string's value, or else the JSON.
};

class JsonObject {
 public:
  JsonObject();
  ~JsonObject();

  // Takes an object, or with `array` an array, whose fields have no names. The fields point into
  // `json` and into this, until the next call.
  absl::Status Parse(string_view json, bool array = false);
  // For an object or array inside another. Anything else has no fields.
  absl::Status Enter(const JsonField& field);

  const std::vector<JsonField>& fields() const { return fields_; }
  // Null if there is none.
  JsonField operator[](string_view name) const;

 private:
  struct Parser;

  std::unique_ptr<Parser> parser_;
  std::vector<JsonField> fields_;
};

}  // namespace dimkey
