#include "client/tables/debezium.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/display.h"
#include "core/value.h"

namespace dimkey {
namespace {

// What a connector sends for a large value that an update left alone, as text and as base64.
constexpr string_view kPlaceholder = "__debezium_unavailable_value";
constexpr string_view kPlaceholderBytes = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";

bool IsPlaceholder(const JsonField& field) {
  return field.kind == JsonField::kArray
             ? absl::StrContains(field.text, kPlaceholder)
             : field.text == kPlaceholder || field.text == kPlaceholderBytes;
}

uint64_t Whole(string_view text) { return ParseInteger(text).value_or(0); }
uint64_t LowBits(uint64_t number, int bits) { return number & ((uint64_t{1} << bits) - 1); }

// An event's place in the source's log, in 62 bits. It only orders events that have one time, so
// the high bits of a file's number can go.
uint64_t LogPosition(const JsonObject& source) {
  if (const string_view file = source["file"].text; !file.empty()) {  // MySQL and MariaDB.
    return LowBits(Whole(file.substr(file.rfind('.') + 1)), 12) << 50 |
           LowBits(Whole(source["pos"].text), 32) << 18 | LowBits(Whole(source["row"].text), 18);
  }
  if (const string_view lsn = source["change_lsn"].text; !lsn.empty()) {  // SQL Server and Db2.
    uint64_t position = 0;
    for (const string_view part : absl::StrSplit(lsn, ':')) {
      uint64_t number = 0;
      if (absl::SimpleHexAtoi(part, &number))
        position = position << std::min<size_t>(part.size() * 4, 32) | number;
    }
    return LowBits(position, 62);
  }
  // PostgreSQL, or Oracle.
  return LowBits(Whole(source["lsn"].text) | Whole(source["scn"].text), 62);
}

// A two's complement number, as big-endian bytes in base64, times ten to the minus `scale`.
std::optional<std::string> DecodeDecimal(string_view base64, int64_t scale) {
  constexpr int64_t kMostDigits = 1000;
  std::string bytes;
  if (std::ssize(base64) > kMostDigits || std::max(scale, -kMostDigits) != scale ||
      scale > kMostDigits || !absl::Base64Unescape(base64, &bytes) || bytes.empty()) {
    return std::nullopt;
  }
  const bool negative = (bytes[0] & 0x80) != 0;
  std::string digits;  // The lowest first.
  const auto shift_in = [&](int factor, int carry) {
    for (char& digit : digits) {
      carry += (digit - '0') * factor;
      digit = static_cast<char>('0' + carry % 10);
      carry /= 10;
    }
    for (; carry > 0; carry /= 10) digits += static_cast<char>('0' + carry % 10);
  };
  for (const char byte : bytes) shift_in(256, static_cast<uint8_t>(negative ? ~byte : byte));
  if (negative) shift_in(1, 1);
  if (scale < 0 && !digits.empty()) digits.insert(0, -scale, '0');
  digits.resize(std::max<int64_t>({std::ssize(digits), scale + 1, 1}), '0');
  if (scale > 0) digits.insert(scale, ".");
  if (negative) digits += '-';
  return std::string(digits.rbegin(), digits.rend());
}

// How a column's values are written.
struct Encoding {
  enum Kind { kAsItIs, kDays, kLocalTime, kDecimal };

  Kind kind = kAsItIs;
  v1::EpochUnit unit = v1::EPOCH_UNIT_MS;
  int64_t scale = 0;
  bool is_key = false;
};

void ApplySemanticType(string_view name, Encoding& encoding) {
  name.remove_prefix(name.rfind('.') + 1);
  if (name == "Date") encoding.kind = Encoding::kDays;
  if (name == "Decimal" || name == "VariableScaleDecimal") encoding.kind = Encoding::kDecimal;
  if (name == "Timestamp" || name == "MicroTimestamp" || name == "NanoTimestamp") {
    encoding.kind = Encoding::kLocalTime;
    encoding.unit = name[0] == 'T'   ? v1::EPOCH_UNIT_MS
                    : name[0] == 'M' ? v1::EPOCH_UNIT_US
                                     : v1::EPOCH_UNIT_NS;
  }
}

class DebeziumReader final : public JsonLineReader {
 public:
  DebeziumReader(const Renames& renames, const WantedColumns& wanted)
      : renames_(renames), wanted_(wanted) {}

  std::vector<std::string> own_columns() const override {
    return {kDebeziumOp, kDebeziumTime, kDebeziumPosition};
  }

  absl::Status Read(string_view line, JsonRows& rows) override {
    if (line == "null") return absl::OkStatus();  // A tombstone.
    RETURN_IF_ERROR(line_.Parse(line));
    const auto is_payload = [](const JsonField& field) { return field.name == "payload"; };
    const bool wrapped = std::any_of(line_.fields().begin(), line_.fields().end(), is_payload);
    if (wrapped && line_["payload"].kind == JsonField::kNull) return absl::OkStatus();
    if (wrapped) RETURN_IF_ERROR(payload_.Enter(line_["payload"]));
    const JsonObject& event = wrapped ? payload_ : line_;
    const string_view op = event["op"].text;
    if (op == "m") return absl::OkStatus();  // A message, which is about no row.
    if (op == "t") {
      return Refused("the source table was truncated, which a feed cannot say of each member; ",
                     "load the table with --snapshot, and then the events after this one");
    }
    if (op != "c" && op != "r" && op != "u" && op != "d") {
      return Invalid("this is no Debezium change event: it has no op of c, r, u or d");
    }
    RETURN_IF_ERROR(ReadSchema(line_["schema"]));
    RETURN_IF_ERROR(ReadSource(event["source"]));
    RETURN_IF_ERROR(before_.Enter(event["before"]));
    RETURN_IF_ERROR(after_.Enter(event["after"]));
    if (event[op == "d" ? "before" : "after"].kind != JsonField::kObject) {
      return Invalid("the event's ", op == "d" ? "before" : "after", " is not a row");
    }
    if (op == "d" || (op == "u" && KeyChanged())) RETURN_IF_ERROR(AddRow("d", before_, rows));
    return op == "d" ? absl::OkStatus() : AddRow(op, after_, rows);
  }

 private:
  absl::Status ReadSource(const JsonField& field) {
    RETURN_IF_ERROR(source_.Enter(field));
    std::optional<Micros> time;
    if (const auto micros = ParseInteger(source_["ts_us"].text)) {
      time = EpochToMicros(*micros, v1::EPOCH_UNIT_US);
    } else if (const auto millis = ParseInteger(source_["ts_ms"].text)) {
      time = EpochToMicros(*millis, v1::EPOCH_UNIT_MS);
    }
    if (!time) return Invalid("the event has no time in source.ts_ms");
    time_ = FormatTime(*time);
    position_ = LogPosition(source_);
    const string_view table = source_["table"].text;
    if (table_.empty()) table_ = std::string(table);
    if (table.empty() || table == table_) return absl::OkStatus();
    return Refused("the feed has events of both ", Quoted(table_), " and ", Quoted(table),
                   "; give one table's");
  }

  absl::Status ReadSchema(const JsonField& schema) {
    if (schema.text == schema_) return absl::OkStatus();
    schema_.clear();
    encodings_.clear();
    JsonObject list;
    JsonObject item;
    JsonObject parameters;
    RETURN_IF_ERROR(item.Enter(schema));
    RETURN_IF_ERROR(list.Enter(item["fields"]));
    JsonField columns;
    for (const JsonField& part : list.fields()) {
      RETURN_IF_ERROR(item.Enter(part));
      if (item["field"].text == "after") columns = item["fields"];
    }
    RETURN_IF_ERROR(list.Enter(columns));
    for (const JsonField& column : list.fields()) {
      RETURN_IF_ERROR(item.Enter(column));
      RETURN_IF_ERROR(parameters.Enter(item["parameters"]));
      Encoding& encoding = EncodingOf(item["field"].text);
      encoding.kind = Encoding::kAsItIs;
      encoding.scale = ParseInteger(parameters["scale"].text).value_or(0);
      ApplySemanticType(item["name"].text, encoding);
    }
    schema_ = std::string(schema.text);
    return absl::OkStatus();
  }

  // Without a schema in the event, the dimension's declared types say what they can.
  Encoding& EncodingOf(string_view column) {
    const auto [found, added] = encodings_.try_emplace(column);
    if (!added) return found->second;
    const std::string folded = FoldName(Renamed(renames_, found->first));
    for (const WantedColumn& wanted : wanted_) {
      const auto is_it = [&](const std::string& name) { return FoldName(name) == folded; };
      if (std::none_of(wanted.names.begin(), wanted.names.end(), is_it)) continue;
      found->second.is_key = wanted.is_key;
      if (wanted.type == v1::VALUE_TYPE_DATE) found->second.kind = Encoding::kDays;
    }
    return found->second;
  }

  // Only if the business key is not the table's primary key does a change of it come as an update.
  bool KeyChanged() {
    return std::any_of(before_.fields().begin(), before_.fields().end(), [&](const JsonField& old) {
      return old.kind != JsonField::kNull && EncodingOf(old.name).is_key &&
             old.text != after_[old.name].text;
    });
  }

  // nullopt if the value is right as it stands, or else is for the service to refuse.
  std::optional<std::string> Decode(const JsonField& field, const Encoding& encoding) {
    if (encoding.kind == Encoding::kAsItIs) return std::nullopt;
    if (encoding.kind == Encoding::kDecimal) {
      if (field.kind == JsonField::kString) return DecodeDecimal(field.text, encoding.scale);
      if (field.kind != JsonField::kObject || !decimal_.Enter(field).ok()) return std::nullopt;
      return DecodeDecimal(decimal_["value"].text,
                           ParseInteger(decimal_["scale"].text).value_or(0));
    }
    const auto count = field.kind == JsonField::kNumber ? ParseInteger(field.text) : std::nullopt;
    if (!count) return std::nullopt;
    if (encoding.kind == Encoding::kDays) {
      const bool fits = *count >= -719'162 && *count <= kEndOfTime / kDay;
      return fits ? std::optional(FormatDay(static_cast<Days>(*count))) : std::nullopt;
    }
    const std::optional<Micros> time = EpochToMicros(*count, encoding.unit);
    if (!time) return std::nullopt;
    // The column has no zone, and its clock reading was sent as if it were UTC.
    return std::string(absl::StripSuffix(FormatTime(*time), "Z"));
  }

  absl::Status AddRow(string_view op, const JsonObject& row, JsonRows& rows) {
    RETURN_IF_ERROR(rows.Set(kDebeziumOp, op));
    RETURN_IF_ERROR(rows.Set(kDebeziumTime, time_));
    // A change of the primary key is a delete and then a create, both at one position.
    RETURN_IF_ERROR(
        rows.Set(kDebeziumPosition, absl::AlphaNum(position_ * 2 + (op == "d" ? 0 : 1)).Piece()));
    for (const JsonField& field : row.fields()) {
      if (IsPlaceholder(field)) {
        rows.Declare(field.name);
        continue;
      }
      const std::optional<std::string> decoded = Decode(field, EncodingOf(field.name));
      RETURN_IF_ERROR(rows.Set(field.name, decoded ? *decoded : field.value()));
    }
    rows.EndRow();
    return absl::OkStatus();
  }

  const Renames& renames_;
  const WantedColumns& wanted_;
  JsonObject line_, payload_, source_, before_, after_, decimal_;
  std::string schema_;  // The one that encodings_ follows.
  absl::flat_hash_map<std::string, Encoding> encodings_;
  std::string table_;
  std::string time_;
  uint64_t position_ = 0;
};

}  // namespace

std::unique_ptr<JsonLineReader> DebeziumEvents(const Renames& renames,
                                               const WantedColumns& wanted) {
  return std::make_unique<DebeziumReader>(renames, wanted);
}

}  // namespace dimkey
