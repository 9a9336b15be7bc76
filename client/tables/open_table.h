#pragma once

#include "client/tables/table_reader.h"

namespace dimkey {

// Opens a source with the reader for its format. With `partial`, a key that a JSON object lacks
// is unavailable, and not null.
absl::StatusOr<std::unique_ptr<TableReader>> OpenTable(const TableSource& source,
                                                       const WantedColumns& wanted,
                                                       bool partial = false);

}  // namespace dimkey
