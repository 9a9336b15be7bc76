#include "core/merger.h"

#include <algorithm>

namespace dimkey {
namespace {

// Whether two rows read differently in a cell for which `counts` holds. Unset reads as null.
template <typename Counts>
bool LooksDifferent(const DimensionSpec& spec, Row a, Row b, Counts counts) {
  return a != b && AnyCell(a, b, [&](size_t i, const Cell& x, const Cell& y) {
           return counts(spec.cells[i]) && TextOf(x) != TextOf(y);
         });
}

// The ends of versions that no other version follows at once.
bool EndsInGap(std::span<const Version> versions, size_t i) {
  return versions[i].to != (i + 1 < versions.size() ? versions[i + 1].from : kEndOfTime);
}

uint32_t CountNewGaps(std::span<const Version> before, std::span<const Version> after) {
  uint32_t gaps = 0;
  size_t old = 0;
  for (size_t i = 0; i < after.size(); ++i) {
    if (!EndsInGap(after, i)) continue;
    while (old < before.size() && before[old].to < after[i].to) ++old;
    if (old == before.size() || before[old].to != after[i].to || !EndsInGap(before, old)) ++gaps;
  }
  return gaps;
}

}  // namespace

Outcome Merger::Merge(const MemberInput& input, Member& member, KeySource new_key) {
  Outcome outcome;
  change_.Clear();
  const Row kept_before = member.has_values() ? member.versions.back().values : Row();
  outcome.observed = Observe(spec_, rules_, input, member, arena_, change_.observations);
  changed_ = !change_.observations.empty() || outcome.observed.redated;
  if (changed_) Reversion(member, new_key, outcome);
  if (!member.has_values()) return outcome;
  for (const Observation& row : input.rows) {
    if ((!kept_before.empty() && ConflictsWithType0(spec_, kept_before, row.row)) ||
        ConflictsWithType0(spec_, member.versions.back().values, row.row)) {
      ++outcome.type0_conflicts;
    }
  }
  return outcome;
}

void Merger::Reversion(Member& member, KeySource new_key, Outcome& outcome) {
  before_ = member.versions;
  FoldRuns(spec_, member, arena_, runs_);
  if (runs_.empty() && member.is_placeholder()) return;
  InheritKeys(spec_, before_, runs_);
  outcome.filled = member.is_placeholder();
  outcome.inserted = before_.empty() && !runs_.empty();

  bool altered = false;
  auto old = before_.begin();
  // Keys keep their order in time, so whatever is passed over on the way to one has lost its time.
  const auto retire_until = [&](const Run* run) {
    for (; old != before_.end() && (run == nullptr || old->key != run->version.key); ++old) {
      Version& retired = member.retired.emplace_back(*old);
      retired.to = retired.from;
      retired.updated = rules_.revision;
      change_.versions.push_back(retired);
      altered = true;
    }
  };
  member.versions.clear();
  for (Run& run : runs_) {
    Version& version = run.version;
    if (!run.keyed) {
      version.key = new_key(run.origin);
      version.created = version.updated = rules_.revision;
      ++outcome.new_versions;
      change_.versions.push_back(version);
    } else {
      retire_until(&run);
      const bool moved = version.from != old->from || version.to != old->to || old->inferred;
      // Even a cell that goes from unset to null can show, in a change reason.
      if (moved || version.values != old->values) {
        version.updated = rules_.revision;
        change_.versions.push_back(version);
        altered |= moved || LooksDifferent(spec_, old->values, version.values,
                                           [](const CellSpec&) { return true; });
      }
      ++old;
    }
    member.versions.push_back(version);
  }
  retire_until(nullptr);

  if (outcome.inserted) --outcome.new_versions;
  outcome.deletions = CountNewGaps(before_, member.versions);
  if (runs_.empty() && !before_.empty()) outcome.deletions = 1;
  outcome.overwritten = altered && outcome.changes() == 0;
  if (before_.empty() && member.retired.empty()) return;
  FindRestatements(spec_, before_, member.versions, rules_.clock, change_.restatements);
  FindTouched(member);
}

void Merger::FindTouched(const Member& member) {
  const std::vector<Version>& after = member.versions;
  const auto shared = [](const CellSpec& cell) { return cell.shared; };
  bool all = before_.empty() || before_[0].inferred || after.empty() ||
             LooksDifferent(spec_, before_.back().values, after.back().values, shared);
  for (const ColumnSpec& column : spec_.columns) {
    if (all || column.source != ColumnSpec::kCurrent) continue;
    const auto current = [&](std::span<const Version> versions) {
      const Version* latest = LatestBy(versions, rules_.clock);
      return latest == nullptr ? "" : TextOf(CellAt(latest->values, column.cell));
    };
    all = current(before_) != current(after);
  }
  if (all) {
    change_.touches_from = kBeginningOfTime;
    return;
  }
  // A version's number, change reason and previous values depend on the versions before it.
  const auto own_differs = [&](size_t i, const Cell& was, const Cell& now) {
    return spec_.cells[i].scd == v1::SCD_2 && was != now;
  };
  for (size_t i = 0; i < after.size() && i < before_.size(); ++i) {
    if (after[i].key != before_[i].key) {
      change_.touches_from = after[i].from;
    } else if (i + 1 < after.size() && (after[i].to != before_[i].to ||
                                        AnyCell(before_[i].values, after[i].values, own_differs))) {
      change_.touches_from = after[i + 1].from;
    } else {
      continue;
    }
    return;
  }
}

}  // namespace dimkey
