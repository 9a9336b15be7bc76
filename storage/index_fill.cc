#include "storage/index_fill.h"

#include <future>
#include <mutex>

#include "core/cores.h"

namespace dimkey {
namespace {

// Long runs keep the index mostly in key order, for sources that come so. Short ones stay in cache.
constexpr size_t kRunBytes = size_t{512} << 10;
// Only one at a time can add to the index, which is about a quarter of the work.
constexpr size_t kMostScanners = 6;

class IndexFiller {
 public:
  explicit IndexFiller(KeyIndex& index) : index_(index) {}
  ~IndexFiller() { index_.Publish(staged_); }

  absl::Status operator()(string_view key, Head head) {
    if (!index_.HasRoom(++count_, Entry::SizeOf(key, head))) return Damaged("heads are miscounted");
    staged_.push_back(index_.Stage(key, head));
    if (staged_.size() == 4096) index_.Publish(std::exchange(staged_, {}));
    return absl::OkStatus();
  }

 private:
  KeyIndex& index_;
  size_t count_ = 0;
  std::vector<KeyIndex::Staged> staged_;
};

}  // namespace

absl::Status FillFromDisk(const Database::Reader& reader, uint32_t dimension,
                          const std::atomic<bool>& stop, KeyIndex& index) {
  const std::string prefix = keys::Heads(dimension);
  const std::vector<std::string> starts = reader.Cuts(Family::kKeyed, prefix);
  std::atomic<size_t> next = 0;
  std::mutex filling;
  IndexFiller fill(index);
  const auto add = [&](std::string& run) {
    const std::lock_guard lock(filling);
    for (size_t at = 0; at < run.size();) {
      const Entry entry(&run[at]);
      RETURN_IF_ERROR(fill(entry.key(), entry.head()));
      at += Entry::SizeOf(entry.key(), entry.head());
    }
    run.clear();
    return stop ? absl::CancelledError() : absl::OkStatus();
  };
  const auto scan = [&] {
    std::string run;
    for (size_t part = next++; part < starts.size(); part = next++) {
      RETURN_IF_ERROR(reader.Scan(Family::kKeyed, prefix, starts[part],
                                  [&](string_view key, string_view head) -> absl::StatusOr<bool> {
                                    if (part + 1 < starts.size() && key >= starts[part + 1])
                                      return false;
                                    RETURN_IF_ERROR(Head::Of(head).status());
                                    Entry::AppendKey(key, run);
                                    Append(run, head);
                                    if (run.size() >= kRunBytes) RETURN_IF_ERROR(add(run));
                                    return true;
                                  }));
    }
    return add(run);
  };
  std::vector<std::future<absl::Status>> helpers;
  while (helpers.size() + 1 < std::min({starts.size(), UsableCores(), kMostScanners}))
    helpers.push_back(std::async(std::launch::async, scan));
  absl::Status filled = scan();
  for (std::future<absl::Status>& helper : helpers) filled.Update(helper.get());
  return filled;
}

absl::Status FillFromCommit(const HeadList& changed, const KeyIndex& before, size_t total,
                            KeyIndex& index) {
  {
    IndexFiller fill(index);
    for (const Entry entry : changed.entries()) RETURN_IF_ERROR(fill(entry.key(), entry.head()));
  }
  if (changed.entries().size() >= total) return absl::OkStatus();
  IndexFiller fill(index);
  std::vector<string_view> keys;
  std::vector<Head> old;
  const auto keep_unchanged = [&] {
    Head found[KeyIndex::kProbeBatch];
    index.Find(keys, found);
    for (size_t i = 0; i < keys.size(); ++i) {
      if (!found[i] && !changed.Forgets(keys[i])) RETURN_IF_ERROR(fill(keys[i], old[i]));
    }
    keys.clear();
    old.clear();
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(before.ForEach([&](string_view key, Head head) {
    keys.push_back(key);
    old.push_back(head);
    return keys.size() == KeyIndex::kProbeBatch ? keep_unchanged() : absl::OkStatus();
  }));
  return keep_unchanged();
}

}  // namespace dimkey
