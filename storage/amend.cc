#include "storage/amend.h"

#include "absl/container/flat_hash_set.h"
#include "core/display.h"
#include "core/merger.h"
#include "core/revise.h"
#include "storage/loads.h"
#include "storage/member_reader.h"

namespace dimkey {
namespace {

absl::StatusOr<disk::Commit> FindUndoable(const View& view, const std::string& id) {
  const std::string owner = keys::DimensionOwner(view.id());
  ASSIGN_OR_RETURN(std::optional<disk::Commit> commit, FindLoad(view.reader(), owner, id));
  if (!commit) {
    return absl::NotFoundError(absl::StrCat(view.spec().name(), " has no load ", Quoted(id)));
  }
  const uint64_t undoable = view.stored().undoable_revision();
  if (commit->load().revision() == undoable) return *std::move(commit);
  const std::string refusal = absl::StrCat("load ", Quoted(id), " cannot be undone: ");
  if (undoable == 0) {
    return Refused(refusal, view.spec().name(),
                   " has no upsert since its last import or change of rules that is not undone");
  }
  ASSIGN_OR_RETURN(const disk::Commit latest, ReadCommit(view.reader(), owner, undoable));
  return Refused(refusal, "the latest upsert of ", view.spec().name(), " is ",
                 Quoted(latest.load().id()));
}

}  // namespace

absl::StatusOr<v1::LoadReport> Undo(Dimension& dimension, const v1::UndoRequest& request) {
  RETURN_IF_ERROR(CheckLoadInfo(request.load()));
  const v1::LoadCounts size = FindUndoable(dimension.Snapshot(), request.load_id())
                                  .value_or(disk::Commit())
                                  .load()
                                  .counts();
  ASSIGN_OR_RETURN(Dimension::Writer writer, dimension.Write(size.rows() + size.deleted()));
  View& view = writer.view;
  const std::string digest = "undo " + request.load_id();
  ASSIGN_OR_RETURN(auto repeated, RepeatedReport(view, request.load().id(), digest));
  if (repeated) return *std::move(repeated);
  ASSIGN_OR_RETURN(const disk::Commit undone, FindUndoable(view, request.load_id()));
  const uint64_t revision = undone.load().revision();
  ASSIGN_OR_RETURN(const disk::Commit before,
                   ReadCommit(view.reader(), keys::DimensionOwner(view.id()), revision - 1));

  ChangeSet changes(view, dimension.database(), v1::LOAD_KIND_UNDO, request.load());
  changes.Expect(size.rows() + size.deleted() - size.unchanged(), 0);
  changes.commit().set_input_digest(digest);
  changes.commit().set_undone_revision(revision);
  changes.commit().mutable_load()->set_undoes(request.load_id());
  changes.state().set_undoable_revision(before.state().undoable_revision());
  changes.state().set_redated_revision(before.state().redated_revision());
  changes.state().clear_undated_until();
  if (before.state().has_undated_until()) {
    changes.state().set_undated_until(before.state().undated_until());
  }

  Arena arena;
  MemberReader members(view, arena);
  Member latest;
  Member earlier;
  MemberChange change;
  RETURN_IF_ERROR(members.ForEachRecord(
      MakeLocation(undone.first_block(), 0), undone.state().next_block(),
      [&](Location, const Record& record) -> absl::StatusOr<bool> {
        arena.Clear();
        view.Release();
        ASSIGN_OR_RETURN(const Head head, view.Find(record.key));
        if (!head) return Damaged("a member has no head");
        if (head.is_alias()) return true;
        RETURN_IF_ERROR(members.ReadWhole(head.location(), latest));
        RETURN_IF_ERROR(members.ReadWhole(record.previous, earlier));
        TakeBack(view.spec(), latest, revision, changes.revision(), changes.clock(), earlier,
                 change);
        changes.counts().set_overwritten(changes.counts().overwritten() +
                                         (change.versions.empty() ? 0 : 1));
        // With no observation left, the record still spells the key.
        earlier.base.observed = earlier.observations.empty()
                                    ? view.spec().KeyCells(record.known.observed, arena)
                                    : Row();
        RETURN_IF_ERROR(changes.Put(record.key, head, record.previous, earlier, change));
        return true;
      }));
  RETURN_IF_ERROR(Dimension::Commit(writer, changes));
  return ReportOf(changes);
}

std::string SpellKey(const DimensionSpec& spec, std::span<const string_view> parts,
                     TimeParser& times) {
  std::string row;
  std::string scratch;
  RowWriter writer(row);
  for (size_t i = 0; i < parts.size(); ++i) {
    writer.Add(StoredValue(parts[i], spec.cells[i].type, times, scratch));
  }
  return row;
}

absl::StatusOr<v1::LoadReport> AddAlias(Dimension& dimension, const v1::AddAliasRequest& request) {
  RETURN_IF_ERROR(CheckLoadInfo(request.load()));
  ASSIGN_OR_RETURN(Dimension::Writer writer, dimension.Write(0));
  View& view = writer.view;
  const DimensionSpec& spec = view.spec();
  TimeParser times = spec.Times();
  KeyNormaliser normaliser(spec, times);
  const std::vector<string_view> value(request.value().begin(), request.value().end());
  const std::vector<string_view> key(request.key().begin(), request.key().end());
  ASSIGN_OR_RETURN(const std::string variant, normaliser.NormaliseNamed(value));
  ASSIGN_OR_RETURN(const std::string named, normaliser.NormaliseNamed(key));
  Digest digest;
  digest.Add(variant);
  digest.Add(named);
  ASSIGN_OR_RETURN(auto repeated, RepeatedReport(view, request.load().id(), digest.bytes()));
  if (repeated) return *std::move(repeated);

  string_view member_key = named;
  ASSIGN_OR_RETURN(const Head member, view.FindMember(member_key));
  if (!member || !member.has_versions()) {
    return absl::NotFoundError(absl::StrCat(spec.name(), " has no member ", Quoted(JoinKey(key))));
  }
  ASSIGN_OR_RETURN(const Head old, view.Find(variant));
  if ((old && !old.is_alias()) || view.state().specials->keys().contains(variant)) {
    return Refused(Quoted(JoinKey(value)), " is itself a member of ", spec.name(),
                   ", and facts may hold its keys");
  }
  ChangeSet changes(view, dimension.database(), v1::LOAD_KIND_ALIAS, request.load());
  changes.commit().set_input_digest(digest.bytes());
  RETURN_IF_ERROR(changes.PutAlias(variant, old, SpellKey(spec, value, times), member_key));
  RETURN_IF_ERROR(Dimension::Commit(writer, changes));
  return ReportOf(changes);
}

absl::Status CreateMembers(Dimension::Writer& writer, std::span<const UnknownKey> keys,
                           const v1::LoadInfo& cause) {
  View& view = writer.view;
  const DimensionSpec& spec = view.spec();
  v1::LoadInfo load = cause;
  load.clear_id();  // One fact load may make members many times.
  ChangeSet changes(view, writer.dimension.database(), v1::LOAD_KIND_INFERENCE, load);
  // A created member reaches back, so that the fact that made it resolves whatever its time.
  const LoadRules rules{changes.clock(), changes.revision()};
  Arena arena;
  MemberReader members(view, arena);
  Merger merger(spec, rules, arena);
  Member member;
  absl::flat_hash_set<std::string> done;
  for (const UnknownKey& unknown : keys) {
    arena.Clear();
    view.Release();
    string_view key = unknown.key;
    ASSIGN_OR_RETURN(const Head head, view.FindMember(key));
    if ((head && head.has_versions()) || !done.emplace(key).second) continue;
    const Location base = head ? head.location() : 0;
    RETURN_IF_ERROR(members.ReadWhole(base, member));
    MemberChange change;
    if (spec.definition().on_unknown() == v1::ON_UNKNOWN_INFER) {
      member.versions.push_back({changes.NewKey(), kBeginningOfTime, kEndOfTime, unknown.spelling,
                                 true, changes.revision(), changes.revision()});
    } else {
      const Observation row{rules.clock, kNoSequence, unknown.spelling, Observation::kValues,
                            true,        false,       rules.revision};
      merger.Merge({{&row, 1}, std::nullopt}, member, [&](uint32_t) { return changes.NewKey(); });
      change = merger.change();
    }
    RETURN_IF_ERROR(changes.Put(key, head, base, member, change));
  }
  if (done.empty()) return absl::OkStatus();
  changes.counts().set_inserted(done.size());
  return Dimension::Commit(writer, changes);
}

}  // namespace dimkey
