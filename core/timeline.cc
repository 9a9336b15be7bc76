#include "core/timeline.h"

#include <algorithm>

namespace dimkey {
namespace {

// A version's values once `observed` is known too. With `starts`, those of the next version.
Row NextValues(const DimensionSpec& spec, Row values, Row observed, bool starts, uint64_t revision,
               Arena& arena) {
  if (values.empty() || values == observed) return observed;
  return CombineRows(values, observed, arena, [&](size_t i, const Cell& kept, const Cell& seen) {
    if (!kept || !seen) return kept ? kept : seen;
    const CellSpec& cell = spec.cells[i];
    if (cell.scd == v1::SCD_2) return starts ? seen : kept;
    // An attribute that became type 0 keeps the value that it had then, not its first ever.
    if (cell.scd == v1::SCD_0 && revision >= cell.shared_since) {
      return Trim(*kept).empty() && !Trim(*seen).empty() ? seen : kept;
    }
    return cell.Same(*kept, *seen) ? kept : seen;
  });
}

bool HasValuesOf(const DimensionSpec& spec, Row run, Row version) {
  return run == version || !AnyCell(run, version, [&](size_t i, const Cell& now, const Cell& was) {
           return was && spec.cells[i].scd == v1::SCD_2 && !(now && spec.cells[i].Same(*now, *was));
         });
}

// Where lookups stop getting the key of versions[i].
Micros AnswersUntil(const DimensionSpec& spec, std::span<const Version> versions, size_t i) {
  if (!spec.keeps_last_version()) return versions[i].to;
  return i + 1 < versions.size() ? versions[i + 1].from : kEndOfTime;
}

}  // namespace

bool SplitsVersion(const DimensionSpec& spec, Row a, Row b) {
  return a != b && AnyCell(a, b, [&](size_t i, const Cell& x, const Cell& y) {
           return x && y && spec.cells[i].scd == v1::SCD_2 && !spec.cells[i].Same(*x, *y);
         });
}

void FoldRuns(const DimensionSpec& spec, const Member& member, Arena& arena,
              std::vector<Run>& runs) {
  runs.clear();
  if (member.tail_only) runs.push_back({member.versions.back()});
  Knowledge known = member.base;
  bool open = known.live;
  uint32_t origin = kNoOrigin;
  const std::vector<Observation>& observations = member.observations;
  for (size_t i = 0; i < observations.size();) {
    const Micros time = observations[i].time;
    bool boundary = false;
    for (; i < observations.size() && observations[i].time == time; ++i) {
      known.Learn(observations[i], arena);
      boundary |= observations[i].boundary;
      if (observations[i].origin != kNoOrigin) origin = observations[i].origin;
    }
    if (known.exempt) continue;

    const Row values = runs.empty() ? Row() : runs.back().version.values;
    const bool continues =
        open && known.live && !boundary && !SplitsVersion(spec, values, known.observed);
    if (open && !continues) runs.back().version.to = std::max(time, kBeginningOfTime);
    open = known.live;
    if (!open) continue;
    if (!continues) {
      const bool reaches_back = runs.empty() && spec.reaches_back();
      Run& run = runs.emplace_back();
      run.version.from = reaches_back ? kBeginningOfTime : std::max(time, kBeginningOfTime);
      run.version.to = kEndOfTime;
      run.origin = origin;
    }
    runs.back().version.values =
        NextValues(spec, values, known.observed, !continues, observations[i - 1].revision, arena);
  }
  // An undated first row, superseded at the very beginning of time.
  if (!runs.empty() && runs[0].version.retired()) runs.erase(runs.begin());
}

void InheritKeys(const DimensionSpec& spec, std::span<const Version> old, std::span<Run> runs) {
  size_t first = 0;
  for (const Version& version : old) {
    while (first < runs.size() && runs[first].version.to <= version.from) ++first;
    for (size_t i = first; i < runs.size() && runs[i].version.from < version.to; ++i) {
      if (runs[i].keyed || !HasValuesOf(spec, runs[i].version.values, version.values)) continue;
      runs[i].keyed = true;
      runs[i].version.key = version.key;
      runs[i].version.created = version.created;
      runs[i].version.updated = version.updated;
      break;
    }
  }
}

absl::Status KeepVersions(const DimensionSpec& spec, Member& member, Arena& arena) {
  if (!member.has_values()) return absl::OkStatus();
  std::vector<Run> runs;
  FoldRuns(spec, member, arena, runs);
  auto run = runs.begin();
  auto observation = member.observations.begin();
  for (const Version& version : std::span(member.versions).subspan(1)) {
    while (run != runs.end() && run->version.from < version.from) ++run;
    if (run != runs.end() && run->version.from == version.from) continue;
    while (observation != member.observations.end() && observation->time < version.from) {
      ++observation;
    }
    if (observation != member.observations.end()) observation->boundary = true;
  }
  FoldRuns(spec, member, arena, runs);
  if (runs.size() != member.versions.size()) {
    return Refused("the versions of ", spec.KeyText(member.versions[0].values), " in ", spec.name(),
                   " cannot be kept under these rules");
  }
  for (size_t i = 0; i < runs.size(); ++i) {
    member.versions[i].from = runs[i].version.from;
    member.versions[i].values = runs[i].version.values;
  }
  return absl::OkStatus();
}

void FindRestatements(const DimensionSpec& spec, std::span<const Version> before,
                      std::span<const Version> after, Micros until, std::vector<Restatement>& out) {
  size_t next = 0;
  for (size_t i = 0; i < before.size(); ++i) {
    const Micros end = AnswersUntil(spec, before, i);
    for (Micros from = before[i].from; from < end && from < until;) {
      while (next < after.size() && AnswersUntil(spec, after, next) <= from) ++next;
      Restatement piece{from, end, before[i].key, kUnknownKey};
      if (next < after.size() && after[next].from <= from) {
        piece.new_key = after[next].key;
        piece.to = std::min(end, AnswersUntil(spec, after, next));
      } else if (next < after.size()) {
        piece.to = std::min(end, after[next].from);
      }
      if (piece.new_key != piece.old_key) out.push_back(piece);
      from = piece.to;
    }
  }
}

}  // namespace dimkey
