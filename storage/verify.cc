#include "storage/verify.h"

#include <algorithm>

#include "core/display.h"
#include "core/timeline.h"
#include "storage/change_set.h"
#include "storage/member_reader.h"

namespace dimkey {
namespace {

constexpr int kMaxProblems = 100;

class Verifier {
 public:
  explicit Verifier(View& view) : view_(view), members_(view, arena_) {}

  absl::StatusOr<v1::VerifyResponse> Check() {
    response_.set_dimension(view_.spec().name());
    RETURN_IF_ERROR(Note(view_.ForEachHead([&](string_view key, Head head) {
      heads_.emplace_back(head.location(), HashOf(key, head));
      return absl::OkStatus();
    }),
                         ""));
    std::sort(heads_.begin(), heads_.end());
    RETURN_IF_ERROR(Note(members_.ForEachRecord(
                             MakeLocation(1, 0), view_.stored().next_block(),
                             [&](Location location, const Record& record) -> absl::StatusOr<bool> {
                               RETURN_IF_ERROR(Note(CheckRecord(location, record), record.key));
                               return true;
                             }),
                         ""));
    const disk::DimensionState& stored = view_.stored();
    if (heads_.size() != stored.heads() || heads_met_ != heads_.size() ||
        response_.members() != stored.members()) {
      Problem(absl::StrCat("the last commit counts ", stored.heads(), " heads and ",
                           stored.members(), " members; there are ", heads_.size(), " heads, ",
                           heads_met_, " with a record, and ", response_.members(), " members"));
    }
    response_.set_versions(keys_.size());
    std::sort(keys_.begin(), keys_.end());
    for (size_t i = 1; i < keys_.size(); ++i) {
      if (keys_[i] == keys_[i - 1]) Problem(absl::StrCat("key ", keys_[i], " is there twice"));
    }
    if (std::max<SurrogateKey>(keys_.empty() ? 0 : keys_.back(), stored.skipped_to()) !=
        stored.highest_key()) {
      Problem(absl::StrCat("the highest key is not the last one issued, ", stored.highest_key()));
    }
    return response_;
  }

 private:
  using PlacedHead = std::pair<Location, uint64_t>;  // With a hash of its key and bytes.

  void Problem(const std::string& text) {
    if (response_.problems_size() < kMaxProblems) response_.add_problems(text);
  }

  // Damage is a finding. Any other failure is returned.
  absl::Status Note(const absl::Status& status, string_view key) {
    if (!absl::IsDataLoss(status)) return status;
    Problem(absl::StrCat(key.empty() ? "" : Quoted(key) + ": ", status.message()));
    return absl::OkStatus();
  }

  static uint64_t HashOf(string_view key, Head head) {
    return Hash64(head.bytes(), Hash64(key, 0));
  }

  bool IsHeadAt(Location location) const {
    const auto found = std::ranges::lower_bound(heads_, location, {}, &PlacedHead::first);
    return found != heads_.end() && found->first == location;
  }

  // REQUIRES: records come in order.
  absl::Status CheckRecord(Location location, const Record& record) {
    if (record.previous != 0 && IsHeadAt(record.previous))
      return Damaged("the head is out of date");
    while (next_head_ < heads_.size() && heads_[next_head_].first < location) ++next_head_;
    if (next_head_ == heads_.size() || heads_[next_head_].first != location)
      return absl::OkStatus();
    const uint64_t hash = heads_[next_head_].second;
    ++heads_met_;
    arena_.Clear();
    view_.Release();
    RETURN_IF_ERROR(members_.ReadWhole(location, member_));
    if (!keys::IsSpecialMember(record.key)) RETURN_IF_ERROR(CheckVersions());
    // A fingerprint leaves out the attributes that were dropped when it was made, so it is only
    // compared where the schema has not changed since.
    bool agrees =
        Agrees(location, record, FingerprintFor(view_.spec(), member_, record.known, arena_), hash);
    if (!agrees && record.revision < view_.stored().schema_revision()) {
      ASSIGN_OR_RETURN(const Head stored, view_.Find(record.key));
      agrees = stored && Agrees(location, record, stored.fingerprint(), hash);
    }
    if (!agrees) return Damaged("the head disagrees with the records");
    if (record.alias_of) {
      ASSIGN_OR_RETURN(const Head target, view_.Find(*record.alias_of));
      return target && !target.is_alias() ? absl::OkStatus() : Damaged("the alias names no member");
    }
    for (const auto* versions : {&member_.versions, &member_.retired}) {
      for (const Version& version : *versions) keys_.push_back(version.key);
    }
    if (!member_.versions.empty() && !keys::IsSpecialMember(record.key))
      response_.set_members(response_.members() + 1);
    return absl::OkStatus();
  }

  bool Agrees(Location location, const Record& record, Fingerprint fingerprint, uint64_t hash) {
    head_.clear();
    Head::Encode(record, location, member_, Head(), fingerprint, head_);
    return HashOf(record.key, Head(head_.data())) == hash;
  }

  absl::Status CheckVersions() {
    const std::vector<Version>& versions = member_.versions;
    for (size_t i = 0; i < versions.size(); ++i) {
      // Two open versions overlap too.
      if (versions[i].from > versions[i].to || (i > 0 && versions[i - 1].to > versions[i].from)) {
        return Damaged(absl::StrCat("version ", versions[i].key, " overlaps another"));
      }
    }
    FoldRuns(view_.spec(), member_, arena_, runs_);
    const auto same = [](const Run& run, const Version& version) {
      return run.version.from == version.from && run.version.to == version.to &&
             run.version.values == version.values;
    };
    if (member_.is_placeholder()
            ? runs_.empty()
            : std::equal(runs_.begin(), runs_.end(), versions.begin(), versions.end(), same)) {
      return absl::OkStatus();
    }
    return Damaged("the versions do not follow from the observations");
  }

  View& view_;
  Arena arena_;
  MemberReader members_;
  Member member_;
  std::vector<Run> runs_;
  std::vector<SurrogateKey> keys_;
  std::vector<PlacedHead> heads_;
  size_t next_head_ = 0;
  uint64_t heads_met_ = 0;
  std::string head_;
  v1::VerifyResponse response_;
};

}  // namespace

absl::StatusOr<v1::VerifyResponse> Verify(View& view) { return Verifier(view).Check(); }

}  // namespace dimkey
