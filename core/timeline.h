// From observations to versions. Pure functions: the same observations give the same intervals and
// values, in whatever order they arrived.
#pragma once

#include <span>
#include <vector>

#include "core/arena.h"
#include "core/dimension_spec.h"
#include "core/member.h"

namespace dimkey {

// A stretch of time with equal type 2 values: a version that may not have its key yet.
struct Run {
  Version version;
  bool keyed = false;
  uint32_t origin = kNoOrigin;  // The input row that brought it about.
};

// Sets `runs` to the member's runs, unkeyed and in order of time.
void FoldRuns(const DimensionSpec& spec, const Member& member, Arena& arena,
              std::vector<Run>& runs);

// Gives each of the `old` versions' keys to the earliest free run that overlaps it and has its
// values. A placeholder's goes to the first run.
void InheritKeys(const DimensionSpec& spec, std::span<const Version> old, std::span<Run> runs);

// Marks boundaries among the observations where the rules would otherwise join two of the member's
// versions, then refreshes the versions' values. For a history that was not made by these rules:
// an imported one, or one from before a schema change.
// REQUIRES: a whole member, each of whose versions is one run or part of one.
absl::Status KeepVersions(const DimensionSpec& spec, Member& member, Arena& arena);

// Appends the times before `until` for which `before` gave a key and `after` gives another or none.
void FindRestatements(const DimensionSpec& spec, std::span<const Version> before,
                      std::span<const Version> after, Micros until, std::vector<Restatement>& out);

// Whether two rows differ in a type 2 cell that both have set.
bool SplitsVersion(const DimensionSpec& spec, Row a, Row b);

}  // namespace dimkey
