#pragma once

#include "core/observer.h"
#include "core/row_reader.h"
#include "storage/change_set.h"
#include "storage/view.h"

namespace dimkey {

// The rules by which an upsert's rows are merged. Notes in `changes` what later loads must know of
// this one, and fails if it is ambiguous where a snapshot lies among undated loads.
absl::StatusOr<LoadRules> MakeLoadRules(const View& view, const v1::UpsertOptions& options,
                                        RowReader& reader, bool has_unreadable_key,
                                        ChangeSet& changes);

}  // namespace dimkey
