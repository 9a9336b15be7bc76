// The CSV scanner against libcsv, and against itself when the text comes in pieces.
// An input is three bytes that choose the delimiter and the pieces, and then the text.
#include <algorithm>
#include <vector>

#include "absl/strings/str_replace.h"
#include "client/tables/csv_scanner.h"
#include "tests/fuzz/require.h"
#include "tests/libcsv.h"

namespace dimkey {
namespace {

struct Scanned {
  bool operator==(const Scanned&) const = default;

  // As libcsv gives them: no blank lines, and no spaces around an unquoted field.
  Records records;
  std::vector<uint64_t> lines;
  bool quote_in_unquoted_field = false;
  std::string error;
};

string_view TrimSpaces(string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

void AddRow(string_view text, std::span<const CsvField> fields, Scanned& out) {
  std::vector<std::string> record;
  std::string scratch;
  for (const CsvField field : fields) {
    const string_view value = FieldValue(text, field, scratch);
    record.emplace_back(field.quoted ? value : TrimSpaces(value));
    out.quote_in_unquoted_field |= !field.quoted && value.find('"') != string_view::npos;
  }
  if (fields.size() > 1 || fields[0].quoted || !record[0].empty()) out.records.push_back(record);
}

uint64_t LineEnds(string_view text) {
  return std::ranges::count(absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}}), '\n');
}

// Gives the scanner `step` more bytes at a time, as a reader does.
Scanned ScanInPieces(string_view text, char delimiter, size_t step, size_t max_rows) {
  Scanned out;
  CsvScan scan;
  uint64_t line = 1;
  for (size_t begin = 0, end = 0; begin < text.size() && out.error.empty();
       begin += scan.consumed, line = scan.next_line) {
    end = std::min(text.size(), end + step);
    // A copy of exactly this size, so that AddressSanitizer sees a read past the piece.
    const std::vector<char> bytes(text.begin() + begin, text.begin() + end);
    const string_view piece(bytes.data(), bytes.size());
    const absl::Status status = scan.Scan(piece, delimiter, line, end == text.size(), max_rows);
    out.error = std::string(status.message());
    Require(scan.rows.size() <= max_rows, "no more rows than were asked for");
    size_t at = 0;
    for (const CsvRow& row : scan.rows) {
      const size_t start = scan.FieldsOf(row)[0].begin;
      line += LineEnds(piece.substr(at, start - at));
      at = start;
      Require(row.line == line, "a row on line ", line, " does not claim line ", row.line);
      out.lines.push_back(row.line);
      AddRow(piece, scan.FieldsOf(row), out);
    }
  }
  return out;
}

void Check(string_view text, char delimiter, size_t step, size_t max_rows) {
  const Scanned whole = ScanInPieces(text, delimiter, text.size(), text.size());
  Require(ScanInPieces(text, delimiter, step, max_rows) == whole,
          "pieces give the rows, lines and error that the whole text gives");

  if (!whole.error.empty()) {
    Require(!ReadWithLibcsv(text, delimiter, CSV_STRICT | CSV_STRICT_FINI),
            "libcsv also refuses this: ", whole.error);
    return;
  }
  // Only libcsv's lax mode takes 5" disk as text.
  const int options = whole.quote_in_unquoted_field ? 0 : CSV_STRICT | CSV_STRICT_FINI;
  Require(ReadWithLibcsv(text, delimiter, options) == whole.records, "libcsv reads the same");
}

}  // namespace
}  // namespace dimkey

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 3) return 0;
  dimkey::Check({reinterpret_cast<const char*>(data) + 3, size - 3}, ",;\t|"[data[0] % 4],
                1 + data[1], 1 + data[2] % 8);
  return 0;
}
