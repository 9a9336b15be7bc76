// Merges a load's rows into one member after another. It reads and writes nothing itself.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "core/arena.h"
#include "core/dimension_spec.h"
#include "core/member.h"
#include "core/observer.h"
#include "core/timeline.h"

namespace dimkey {

// What happened to one member, in the terms of v1::LoadCounts.
struct Outcome {
  Observed observed;
  bool inserted = false;
  bool filled = false;
  bool overwritten = false;
  uint32_t new_versions = 0;
  uint32_t deletions = 0;
  uint32_t type0_conflicts = 0;

  uint64_t changes() const {
    return uint64_t{inserted} + uint64_t{filled} + uint64_t{overwritten} + new_versions + deletions;
  }
};

class Merger {
 public:
  // Gives the key for a new version, which the input row `origin` (or kNoOrigin) brought about.
  using KeySource = absl::FunctionRef<SurrogateKey(uint32_t origin)>;

  // Rows that merging makes go in `arena`.
  Merger(const DimensionSpec& spec, const LoadRules& rules, Arena& arena)
      : spec_(spec), rules_(rules), arena_(arena) {}

  // Updates `member`, and sets change() to the difference.
  // REQUIRES: what Observe requires.
  Outcome Merge(const MemberInput& input, Member& member, KeySource new_key);

  // Whether the last Merge left anything to store.
  bool changed() const { return changed_; }
  const MemberChange& change() const { return change_; }
  // The member's versions before the last Merge that changed anything.
  const std::vector<Version>& before() const { return before_; }

 private:
  void Reversion(Member& member, KeySource new_key, Outcome& outcome);
  void FindTouched(const Member& member);

  const DimensionSpec& spec_;
  const LoadRules& rules_;
  Arena& arena_;
  bool changed_ = false;
  MemberChange change_;
  std::vector<Run> runs_;
  std::vector<Version> before_;
};

}  // namespace dimkey
