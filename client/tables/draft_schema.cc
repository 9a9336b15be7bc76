#include "client/tables/draft_schema.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "client/tables/debezium.h"
#include "client/tables/open_table.h"
#include "core/schema.h"
#include "core/value.h"
#include "postgres/session.h"

namespace dimkey {
namespace {

// The types that a column's values so far allow, the narrowest first.
class TypeEvidence {
 public:
  void Add(string_view text, TimeParser& times) {
    text = Trim(text);
    if (text.empty()) return;
    seen_ = true;
    std::erase_if(types_, [&](v1::ValueType type) { return !IsPlainly(text, type, times); });
  }

  bool settled() const { return types_.empty(); }
  // Unspecified stands for text.
  v1::ValueType type() const {
    return seen_ && !settled() ? types_[0] : v1::VALUE_TYPE_UNSPECIFIED;
  }

 private:
  static bool IsPlainly(string_view text, v1::ValueType type, TimeParser& times) {
    std::string scratch;
    const std::optional<string_view> stored = StoredValue(text, type, times, scratch);
    if (!stored) return false;
    switch (type) {
      case v1::VALUE_TYPE_DECIMAL:  // 007, +47 and 1e5 are more likely codes than numbers.
        return text.find_first_of("+eE") == string_view::npos &&
               !(text[0] == '0' && text.size() > 1 && text[1] != '.');
      case v1::VALUE_TYPE_DATE:
        return !absl::StrContains(text, ':');
      case v1::VALUE_TYPE_TIMESTAMP:
        return true;
      default:
        return absl::EqualsIgnoreCase(*stored, text);
    }
  }

  bool seen_ = false;
  std::vector<v1::ValueType> types_ = {v1::VALUE_TYPE_BOOLEAN, v1::VALUE_TYPE_INTEGER,
                                       v1::VALUE_TYPE_DECIMAL, v1::VALUE_TYPE_DATE,
                                       v1::VALUE_TYPE_TIMESTAMP};
};

// Lower case, with underscores for ASCII spaces and punctuation.
std::string SnakeCase(string_view text, bool ascii_only) {
  std::string name;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || (!ascii_only && !absl::ascii_isascii(c))) {
      name += absl::ascii_tolower(c);
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  if (!name.empty() && name.back() == '_') name.pop_back();
  return name;
}

template <typename Column>
void Name(const std::string& header, const std::string& dimension, Column& column) {
  std::string name = SnakeCase(header, false);
  if (name.empty() || IsAuditColumn(dimension, name)) name.insert(0, "source_");
  column.set_name(name);
  if (FoldName(name) != FoldName(header)) column.add_aliases(std::string(Trim(header)));
}

// After the table, or the file without its extensions.
std::string NameOf(const TableSource& source) {
  if (IsPostgresUrl(source.path))
    return SnakeCase(source.table.substr(source.table.rfind('.') + 1), true);
  const std::string file = std::filesystem::path(source.path).filename();
  return SnakeCase(file.substr(0, file.find('.')), true);
}

}  // namespace

absl::StatusOr<v1::Schema> DraftSchema(const TableSource& source, const std::string& name,
                                       const std::vector<std::string>& key) {
  WantedColumns wanted;
  wanted.reserve(key.size());
  for (const std::string& part : key) wanted.push_back({{part}, v1::VALUE_TYPE_TEXT, true});
  ASSIGN_OR_RETURN(const std::unique_ptr<TableReader> reader, OpenTable(source, wanted));
  const std::vector<std::string>& headers = reader->names();

  v1::Schema schema;
  v1::Dimension& dimension = *schema.add_dimensions();
  dimension.set_name(name.empty() ? NameOf(source) : name);
  if (dimension.name().empty()) dimension.set_name("dimension");
  if (source.read.ByteSizeLong() > 0) *dimension.mutable_read() = source.read;
  std::vector<bool> in_key(headers.size());
  for (const std::string& part : key) {
    ASSIGN_OR_RETURN(const int column, ColumnNames(headers).Require(part));
    in_key[column] = true;
    Name(headers[column], dimension.name(), *dimension.add_key());
  }

  std::vector<TypeEvidence> evidence(headers.size());
  TimeParser times(absl::UTCTimeZone(), WithDefaults({}, source.read));
  v1::Column column;
  for (CsvChunk chunk;;) {
    ASSIGN_OR_RETURN(const bool more, reader->Next(chunk));
    if (!more) break;
    std::erase_if(chunk.scan.rows, [&](const CsvRow& row) { return reader->IsUnusable(row); });
    for (size_t i = 0; i < headers.size(); ++i) {
      if (in_key[i] || evidence[i].settled()) continue;
      reader->ReadColumn(chunk, chunk.scan.rows, i, column);
      ASSIGN_OR_RETURN(const ColumnView values, ColumnView::Of(column, chunk.scan.rows.size()));
      for (size_t row = 0; row < values.size(); ++row) evidence[i].Add(values[row], times);
    }
  }
  for (size_t i = 0; i < headers.size(); ++i) {
    if (in_key[i] || FoldName(headers[i]).empty() || absl::StartsWith(headers[i], kDebeziumPrefix))
      continue;
    v1::Attribute& attribute = *dimension.add_attributes();
    Name(headers[i], dimension.name(), attribute);
    attribute.set_type(evidence[i].type());
    attribute.set_scd(v1::SCD_2);
  }
  RETURN_IF_ERROR(CheckSchema(schema).status());
  return schema;
}

}  // namespace dimkey
