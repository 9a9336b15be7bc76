// Debezium's change events as the rows of a change feed.
#pragma once

#include "client/tables/json_reader.h"

namespace dimkey {

// The columns that each row gets besides the table's own.
inline constexpr char kDebeziumPrefix[] = "debezium:";
inline constexpr char kDebeziumOp[] = "debezium:op";
inline constexpr char kDebeziumTime[] = "debezium:time";
inline constexpr char kDebeziumPosition[] = "debezium:position";

// Reads event values, with or without their schemas. Both arguments must outlive the result.
std::unique_ptr<JsonLineReader> DebeziumEvents(const Renames& renames, const WantedColumns& wanted);

}  // namespace dimkey
