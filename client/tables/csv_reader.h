// Reads a CSV file as people save it: finds its header and delimiter, and skips what is not data.
#pragma once

#include <memory>
#include <vector>

#include "client/tables/csv_scanner.h"
#include "client/tables/text_source.h"
#include "core/column.h"
#include "dimkey/v1/schema.pb.h"

namespace dimkey {

// Where a table comes from, and how to read it.
struct TableSource {
  std::string path;  // Or "-".
  int standard_input = 0;
  v1::ReadOptions read;
  std::vector<std::pair<std::string, std::string>>
      renames;  // From the file's name to the schema's.
};

// `given`, with what it leaves unset taken from `defaults`.
v1::ReadOptions MergeReadOptions(const v1::ReadOptions& given, const v1::ReadOptions& defaults);

// Some whole rows of a file, none of them empty.
struct CsvChunk {
  // A row as the file has it, without its line end.
  string_view Raw(const CsvRow& row) const {
    const auto fields = scan.FieldsOf(row);
    return {text.data() + fields.front().begin, fields.back().end - fields.front().begin};
  }

  std::string text;
  CsvScan scan;
};

class CsvReader {
 public:
  // The header is the first line that has all the `wanted` columns, each under any of its names, or
  // else the line that has most of them.
  static absl::StatusOr<std::unique_ptr<CsvReader>> Open(
      const TableSource& source, const std::vector<std::vector<std::string>>& wanted);

  // Fills `chunk` with the next rows, or returns false at the end. Memory stays bounded.
  absl::StatusOr<bool> Next(CsvChunk& chunk);

  // Sets a packed column to field `index` of each of `rows`, with nulls as empty text.
  void ReadColumn(const CsvChunk& chunk, std::span<const CsvRow> rows, size_t index,
                  v1::Column& column) const;
  // Why a row cannot be used, if it has too few or too many fields.
  bool IsRagged(const CsvRow& row) const { return row.fields != names_.size(); }
  std::string DescribeRagged(const CsvRow& row) const;

  // After renames.
  const std::vector<std::string>& names() const { return names_; }
  // As the file spells them, quotes and all.
  const std::vector<std::string>& raw_names() const { return raw_names_; }
  char delimiter() const { return delimiter_; }
  const TextSource& source() const { return *source_; }
  // Lines above the header, empty rows, and repeats of the header.
  uint64_t skipped() const { return skipped_; }

 private:
  CsvReader() = default;

  absl::Status FindHeader(const TableSource& source,
                          const std::vector<std::vector<std::string>>& wanted);
  absl::Status CheckText(string_view text, uint64_t line) const;
  absl::Status DropEmptyRows(CsvChunk& chunk);

  std::unique_ptr<TextSource> source_;
  std::vector<std::string> null_texts_;
  std::vector<std::string> names_;
  std::vector<std::string> raw_names_;
  std::string header_;
  char delimiter_ = ',';
  bool spaced_ = false;  // The header has a space after every delimiter, so rows do too.
  std::string rest_;     // Read, but not yet in a chunk.
  uint64_t line_ = 1;
  uint64_t skipped_ = 0;
};

}  // namespace dimkey
