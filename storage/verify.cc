#include "storage/verify.h"

#include <algorithm>

#include "core/display.h"
#include "core/timeline.h"
#include "storage/member_reader.h"

namespace dimkey {
namespace {

constexpr int kMaxProblems = 100;

class Verifier {
 public:
  explicit Verifier(View& view) : view_(view), members_(view, arena_) {}

  absl::StatusOr<v1::VerifyResponse> Check() {
    response_.set_dimension(view_.spec().name());
    // Going by records, not heads, reads in order and also finds a head that is gone.
    const absl::Status read = members_.ForEachRecord(
        MakeLocation(1, 0), UINT64_MAX,
        [&](Location location, const Record& record) -> absl::StatusOr<bool> {
          RETURN_IF_ERROR(Note(CheckRecord(location, record), record.key));
          return true;
        });
    RETURN_IF_ERROR(Note(read, ""));
    uint64_t heads = 0;
    RETURN_IF_ERROR(Note(view_.ForEachHead([&](string_view, Head) {
      ++heads;
      return absl::OkStatus();
    }),
                         ""));
    const disk::DimensionState& stored = view_.stored();
    if (heads != stored.heads() || heads_ != heads || response_.members() != stored.members()) {
      Problem(absl::StrCat("the last commit counts ", stored.heads(), " heads and ",
                           stored.members(), " members; there are ", heads, " heads, ", heads_,
                           " with a record, and ", response_.members(), " members"));
    }
    response_.set_versions(keys_.size());
    std::sort(keys_.begin(), keys_.end());
    for (size_t i = 1; i < keys_.size(); ++i) {
      if (keys_[i] == keys_[i - 1]) Problem(absl::StrCat("key ", keys_[i], " is there twice"));
    }
    if (std::max<SurrogateKey>(keys_.empty() ? 0 : keys_.back(), 0) != stored.highest_key()) {
      Problem(absl::StrCat("the highest key is not the last one issued, ", stored.highest_key()));
    }
    return response_;
  }

 private:
  void Problem(const std::string& text) {
    if (response_.problems_size() < kMaxProblems) response_.add_problems(text);
  }

  // Damage is a finding. Any other failure is returned.
  absl::Status Note(const absl::Status& status, string_view key) {
    if (!absl::IsDataLoss(status)) return status;
    Problem(absl::StrCat(key.empty() ? "" : Quoted(key) + ": ", status.message()));
    return absl::OkStatus();
  }

  absl::Status CheckRecord(Location location, const Record& record) {
    arena_.Clear();
    view_.Release();
    ASSIGN_OR_RETURN(const Head head, view_.Find(record.key));
    // A schema change may have moved the member to another key.
    if (!head && record.revision < view_.stored().schema_revision()) return absl::OkStatus();
    if (!head || head.location() < location) return Damaged("the head is missing or out of date");
    if (head.location() != location) return absl::OkStatus();
    ++heads_;
    RETURN_IF_ERROR(members_.ReadWhole(location, member_));
    if (!keys::IsSpecialMember(record.key)) RETURN_IF_ERROR(CheckVersions());
    std::string expected;
    Head::Encode(record, location, member_, Head(), head.fingerprint(), expected);
    if (expected != head.bytes()) return Damaged("the head disagrees with the records");
    if (record.alias_of) {
      ASSIGN_OR_RETURN(const Head target, view_.Find(*record.alias_of));
      return target && !target.is_alias() ? absl::OkStatus() : Damaged("the alias names no member");
    }
    for (const auto* versions : {&member_.versions, &member_.retired}) {
      for (const Version& version : *versions) keys_.push_back(version.key);
    }
    if (head.has_versions() && !keys::IsSpecialMember(record.key))
      response_.set_members(response_.members() + 1);
    return absl::OkStatus();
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
  uint64_t heads_ = 0;
  v1::VerifyResponse response_;
};

}  // namespace

absl::StatusOr<v1::VerifyResponse> Verify(View& view) { return Verifier(view).Check(); }

}  // namespace dimkey
