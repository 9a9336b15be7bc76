// The heads that a commit puts or drops.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "storage/database.h"
#include "storage/key_index.h"

namespace dimkey {

class HeadList {
 public:
  // Leaves room, which costs nothing until used, so that an index of `bytes` of entries can take
  // these where they are. REQUIRES: none yet.
  void Reserve(size_t count, size_t bytes);
  // Copies the bytes of an entry.
  Entry Add(string_view entry);
  void Forget(string_view key) { forgotten_.emplace_back(key); }
  // Ends the adding and forgetting.
  void Finish() { std::sort(forgotten_.begin(), forgotten_.end()); }

  const std::vector<Entry>& entries() const { return entries_; }
  size_t bytes() const { return bytes_; }
  // Null unless the entries are all in one place, laid out as an index's.
  std::shared_ptr<Pages> arena() const { return pages_.size() == 1 ? pages_[0] : nullptr; }

  // REQUIRES, for these: Finish.
  bool forgets() const { return !forgotten_.empty(); }
  bool Forgets(string_view key) const {
    return std::binary_search(forgotten_.begin(), forgotten_.end(), key);
  }
  // This must outlive the transaction.
  void AddTo(uint32_t dimension, Transaction& transaction) const;

 private:
  void AddPages(size_t size);
  // Gives part `part` of `parts` in the order of keys.
  absl::Status Generate(uint32_t dimension, size_t part, size_t parts,
                        SortedEdits::Sink sink) const;

  std::vector<std::shared_ptr<Pages>> pages_;
  std::span<char> room_;  // What is left of the last.
  std::vector<Entry> entries_;
  size_t bytes_ = 0;
  std::vector<std::string> forgotten_;
  mutable std::once_flag sort_;
  mutable std::vector<const char*> sorted_;
};

}  // namespace dimkey
