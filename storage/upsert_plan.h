// Works out what an upsert's rows change.
#pragma once

#include <vector>

#include "core/row_reader.h"
#include "storage/change_set.h"
#include "storage/unchanged_rows.h"
#include "storage/view.h"

namespace dimkey {

// Fills `changes` and its counts, or fails if a guard refuses the load. For a dry run, returns a
// few changes of each kind.
// REQUIRES: `rows` are grouped, and free of aliases and conflicts.
absl::StatusOr<std::vector<v1::SampleChange>> PlanUpsert(
    View& view, const v1::UpsertOptions& options, RowReader& reader, StagedRows& rows,
    const UnchangedRows& unchanged, bool has_unreadable_key, ChangeSet& changes);

}  // namespace dimkey
