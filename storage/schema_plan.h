// Works out what a new definition does to a dimension's stored members.
#pragma once

#include "storage/change_set.h"
#include "storage/view.h"

namespace dimkey {

// `changes` has the new definition. Most changes touch no member; one that alters how keys or
// values are compared rewrites them all. Fails if two members' keys would become one.
absl::Status PlanSchemaChange(View& view, ChangeSet& changes);

}  // namespace dimkey
