#include "storage/view.h"

#include <algorithm>

namespace dimkey {

absl::Status View::Find(std::span<const string_view> keys, Head* heads, bool whole) {
  if (index_ != nullptr) {
    index_->Find(keys, heads, whole);
    return absl::OkStatus();
  }
  std::fill_n(heads, keys.size(), Head());
  if (stored().heads() == 0) return absl::OkStatus();
  absl::Status parsed;
  RETURN_IF_ERROR(
      reader_.GetMany(Family::kKeyed, keys::Heads(id()), keys, [&](size_t i, string_view bytes) {
        parsed.Update(Head::Of(bytes).status());
        heads[i] = Head(copies_->Copy(bytes).data());
      }));
  return parsed;
}

absl::StatusOr<Head> View::Find(string_view key) {
  Head head;
  RETURN_IF_ERROR(Find({&key, 1}, &head));
  return head;
}

absl::StatusOr<Head> View::FindMember(string_view& key) {
  ASSIGN_OR_RETURN(const Head head, Find(key));
  if (!head || !head.is_alias()) return head;
  key = head.alias_of();
  return Find(key);
}

absl::Status View::ForEachHead(HeadVisitor visit) const {
  if (index_ != nullptr) return index_->ForEach(visit);
  return reader_.Scan(Family::kKeyed, keys::Heads(id()), "",
                      [&](string_view key, string_view bytes) -> absl::StatusOr<bool> {
                        ASSIGN_OR_RETURN(const Head head, Head::Of(bytes));
                        RETURN_IF_ERROR(visit(key, head));
                        return true;
                      });
}

}  // namespace dimkey
