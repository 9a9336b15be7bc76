#include "storage/change_set.h"

#include <algorithm>

#include "storage/loads.h"
#include "storage/sort_keys.h"

namespace dimkey {

Row WithoutDropped(const DimensionSpec& spec, Row row, Arena& arena) {
  if (!spec.has_dropped_cells) return row;
  return CombineRows(row, Row(), arena, [&](size_t i, const Cell& cell, const Cell&) {
    return spec.cells[i].dropped ? std::nullopt : cell;
  });
}

Fingerprint FingerprintFor(const DimensionSpec& spec, const Member& member, const Knowledge& known,
                           Arena& arena) {
  // A row that conflicts with a type 0 value must be looked at, and counted, every time it comes.
  if (!known.live || known.exempt || member.versions.empty() ||
      ConflictsWithType0(spec, member.versions.back().values, known.observed)) {
    return {};
  }
  return FingerprintOf(WithoutDropped(spec, known.observed, arena));
}

ChangeSet::ChangeSet(const View& view, const Database& database, v1::LoadKind kind,
                     const v1::LoadInfo& load, std::shared_ptr<const DimensionSpec> spec)
    : spec_(std::move(spec)),
      highest_before_(view.stored().highest_key()),
      spool_(database.scratch_directory()) {
  if (!spec_) spec_ = view.state().spec;
  state() = view.stored();
  state().set_revision(view.stored().revision() + 1);
  state().set_clock(std::max(Now(), view.stored().clock() + 1));
  state().set_next_block(std::max<uint64_t>(state().next_block(), 1));
  if (BringsRows(kind)) state().set_loaded_at(clock());
  commit_.set_first_block(state().next_block());
  *commit_.mutable_load() = MakeLoad(kind, spec_->name(), load, revision(), clock());
}

absl::Status ChangeSet::Put(string_view key, Head old, Location base, const Member& member,
                            const MemberChange& change) {
  arena_.Clear();
  record_.key = key;
  record_.base = base;
  record_.alias_of.reset();
  record_.known = member.KnownAt(kEndOfTime, arena_);
  // With no observations, only a version spells the key.
  for (const auto* versions : {&member.versions, &member.retired}) {
    if (record_.known.observed.empty() && !versions->empty()) {
      record_.known.observed = versions->front().values;
    }
  }
  record_.change = change;
  std::vector<Version>& versions = record_.change.versions;
  if (!member.versions.empty() &&
      (versions.empty() || versions.back().key != member.versions.back().key)) {
    versions.push_back(member.versions.back());
  }
  if (record_.known.time > std::max(clock(), state().ahead_until())) {
    state().set_ahead_until(record_.known.time);
  }
  counts().set_restatements(counts().restatements() + change.restatements.size());
  return AddRecord(old, member, FingerprintFor(*spec_, member, record_.known, arena_));
}

absl::Status ChangeSet::PutWhole(string_view key, Head old, const Member& member,
                                 std::span<const Restatement> restatements) {
  MemberChange all{member.observations, member.retired, {restatements.begin(), restatements.end()}};
  all.versions.insert(all.versions.end(), member.versions.begin(), member.versions.end());
  if (old) all.touches_from = kBeginningOfTime;
  return Put(key, old, 0, member, all);
}

absl::Status ChangeSet::PutAlias(string_view key, Head old, Row spelling, string_view member_key) {
  record_ = {key, 0, 0, 0, member_key, {spelling}, {}};
  return AddRecord(old, Member(), {});
}

absl::Status ChangeSet::AddRecord(Head old, const Member& member, Fingerprint fingerprint) {
  record_.revision = revision();
  record_.previous = old ? old.location() : 0;
  const Location location =
      MakeLocation(state().next_block(), chunk_.size() - block_starts_.back());
  encoder_.Encode(record_, chunk_);

  head_.clear();
  Entry::AppendKey(record_.key, head_);
  Head::Encode(record_, location, member, old, fingerprint, head_);
  if (head_.size() > head_room_.size()) {
    const size_t size =
        std::max(head_.size(), std::clamp<size_t>(head_bytes_, 65536, 4 * Spool::kChunkRoom));
    head_room_ = {head_pages_.emplace_back(size).As<char>(), size};
  }
  heads_.emplace_back(head_room_.data());
  std::memcpy(head_room_.data(), head_.data(), head_.size());
  head_room_ = head_room_.subspan(head_.size());
  head_bytes_ += head_.size();
  if (old) Count(record_.key, old, -1);
  Count(record_.key, heads_.back().head(), 1);

  if (chunk_.size() - block_starts_.back() < kBlockBytes) return absl::OkStatus();
  CloseBlock();
  return chunk_.size() < Spool::kChunkBytes ? absl::OkStatus() : SpoolBlocks();
}

void ChangeSet::Count(string_view key, Head head, int sign) {
  disk::DimensionState& s = state();
  s.set_heads(s.heads() + sign);
  s.set_head_bytes(s.head_bytes() + sign * Entry::SizeOf(key, head));
  if (head.has_versions() && !keys::IsSpecialMember(key)) s.set_members(s.members() + sign);
  if (head.is_placeholder()) s.set_inferred(s.inferred() + sign);
  if (head.is_alias()) s.set_aliases(s.aliases() + sign);
}

void ChangeSet::Forget(string_view key, Head head) {
  Count(key, head, -1);
  forgotten_.emplace_back(key);
}

void ChangeSet::CloseBlock() {
  block_starts_.push_back(chunk_.size());
  state().set_next_block(state().next_block() + 1);
}

absl::Status ChangeSet::SpoolBlocks() {
  ASSIGN_OR_RETURN(const string_view kept, spool_.Keep(chunk_));
  for (size_t i = 1; i < block_starts_.size(); ++i) {
    blocks_.push_back(kept.substr(block_starts_[i - 1], block_starts_[i] - block_starts_[i - 1]));
  }
  block_starts_ = {0};
  block_bytes_ += kept.size();
  return absl::OkStatus();
}

absl::Status ChangeSet::Finish() {
  if (state().keys_held() && state().highest_key() != highest_before_ &&
      commit_.load().kind() != v1::LOAD_KIND_IMPORT) {
    return Refused(spec_->name(), " needs a new key, but the store was restored from a backup and ",
                   "the warehouse may have later ones; run dimkey resume with --highest ",
                   spec_->name(), "=KEY or --gap N");
  }
  if (chunk_.size() > block_starts_.back()) CloseBlock();
  std::sort(forgotten_.begin(), forgotten_.end());
  return SpoolBlocks();
}

absl::Status ChangeSet::GenerateHeads(SortedEdits::Sink sink) const {
  const std::string prefix = keys::Heads(spec_->stored.id());
  std::string key = prefix;
  const auto edit = [&](string_view own, std::optional<string_view> head) {
    key.resize(prefix.size());
    Append(key, own);
    return sink(key, head);
  };
  const std::vector<uint32_t> sorted =
      SortedByKey(heads_.size(), [&](size_t i) { return heads_[i].key(); });
  auto forgotten = forgotten_.begin();
  for (size_t i = 0; i < sorted.size(); ++i) {
    if (i + 64 < sorted.size()) {
      __builtin_prefetch(&heads_[sorted[i + 64]]);
      heads_[sorted[i + 32]].Prefetch();
    }
    const Entry entry = heads_[sorted[i]];
    for (; forgotten != forgotten_.end() && *forgotten <= entry.key(); ++forgotten) {
      if (*forgotten != entry.key()) RETURN_IF_ERROR(edit(*forgotten, std::nullopt));
    }
    RETURN_IF_ERROR(edit(entry.key(), entry.head().bytes()));
  }
  for (; forgotten != forgotten_.end(); ++forgotten)
    RETURN_IF_ERROR(edit(*forgotten, std::nullopt));
  return absl::OkStatus();
}

void ChangeSet::AddTo(Transaction& transaction) const {
  const uint32_t id = spec_->stored.id();
  AddCommit(keys::DimensionOwner(id), commit_, transaction);
  if (commit_.has_snapshot()) {
    transaction.Put(Family::kLog, keys::Snapshots(id) + keys::Number(revision()),
                    commit_.snapshot());
  }
  if (commit_.undone_revision() != 0) {
    const std::string undone = keys::Number(commit_.undone_revision());
    transaction.edits.push_back({Family::kLog, keys::Snapshots(id) + undone, std::nullopt});
    transaction.edits.push_back({Family::kLog, keys::Undone(id) + undone, ""});
  }
  if (heads_.empty() && forgotten_.empty()) return;
  transaction.bulk.push_back({Family::kLog, block_bytes_, [this, id](SortedEdits::Sink sink) {
                                uint64_t number = commit_.first_block();
                                for (const string_view block : blocks_) {
                                  RETURN_IF_ERROR(
                                      sink(keys::Blocks(id) + keys::Number(number++), block));
                                }
                                return absl::OkStatus();
                              }});
  transaction.bulk.push_back({Family::kKeyed, head_bytes_,
                              [this](SortedEdits::Sink sink) { return GenerateHeads(sink); }});
}

}  // namespace dimkey
