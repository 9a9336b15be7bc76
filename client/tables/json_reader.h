// Reads JSON Lines as a table, whose columns are all the keys that any line has.
#pragma once

#include "client/tables/file_reader.h"
#include "client/tables/json_object.h"

namespace dimkey {

// Takes the rows that a line stands for.
class JsonRows {
 public:
  virtual ~JsonRows() = default;

  // nullopt is null. Fails if the row has this column already.
  virtual absl::Status Set(string_view column, std::optional<string_view> value) = 0;
  virtual void EndRow() = 0;
  // Says that the table has this column, even if no row does.
  virtual void Declare(string_view column) = 0;
};

// Says what lines mean.
class JsonLineReader {
 public:
  virtual ~JsonLineReader() = default;

  // INVALID_ARGUMENT makes the line an unusable row. Any other error fails the load.
  virtual absl::Status Read(string_view line, JsonRows& rows) = 0;
  // The columns of a file that has no row, besides the wanted ones.
  virtual std::vector<std::string> own_columns() const { return {}; }
};

// Each line is one row. An object or array inside it is its JSON text.
std::unique_ptr<JsonLineReader> PlainObjects();

// The columns are known only at the end, so this reads the whole file into a temporary one.
// With `partial`, what a row lacks is unavailable, and not null.
absl::StatusOr<std::unique_ptr<TableReader>> OpenJsonLines(const TableSource& source,
                                                           OpenedFile file,
                                                           const WantedColumns& wanted,
                                                           JsonLineReader& lines, bool partial);

}  // namespace dimkey
