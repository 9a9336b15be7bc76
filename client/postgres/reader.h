// Streams a PostgreSQL table or query through COPY. A row's line is its place in the result.
#pragma once

#include "client/tables/table_reader.h"
#include "postgres/session.h"

namespace dimkey {

// Reads in a read-only transaction of its own.
absl::StatusOr<std::unique_ptr<TableReader>> OpenPostgres(const TableSource& source);

// Reads `source.query` in the session's transaction. Until the last row, the session is busy.
absl::StatusOr<std::unique_ptr<TableReader>> OpenQuery(std::shared_ptr<PgSession> session,
                                                       const TableSource& source,
                                                       const std::string& name);

}  // namespace dimkey
