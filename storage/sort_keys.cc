#include "storage/sort_keys.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <span>

#include "absl/strings/match.h"
#include "core/bytes.h"
#include "storage/pages.h"

namespace dimkey {
namespace {

// Sorts by 12 bytes of each key at a time, held with its number in one vector lane, so that a
// comparison never follows a pointer.
class KeySorter {
 public:
  explicit KeySorter(absl::FunctionRef<string_view(size_t)> key_of) : key_of_(key_of) {}

  static uint32_t NumberOf(const hwy::uint128_t& item) { return static_cast<uint32_t>(item.lo); }

  // REQUIRES: the keys agree in their first `depth` bytes, if a short one counts as ending in
  // zeros.
  void Sort(std::span<hwy::uint128_t> items, size_t depth) {
    const auto rest = [&](const hwy::uint128_t& item) {
      return absl::ClippedSubstr(key_of_(NumberOf(item)), depth);
    };
    string_view common = rest(items[0]);
    bool any_left = false;
    for (const hwy::uint128_t& item : items) {
      const string_view key = rest(item);
      any_left |= !key.empty();
      if (!absl::StartsWith(key, common))
        common = common.substr(0, std::ranges::mismatch(common, key).in1 - common.begin());
      if (common.empty() && any_left) break;
    }
    if (items.size() < 32 || !any_left) {
      return std::sort(items.begin(), items.end(), [&](const auto& a, const auto& b) {
        return key_of_(NumberOf(a)) < key_of_(NumberOf(b));
      });
    }
    depth += common.size();
    for (hwy::uint128_t& item : items) {
      const string_view key = rest(item);
      char padded[kStep] = {};
      const char* bytes = key.data();
      if (key.size() < kStep) bytes = CopyBytes(key, padded) - key.size();
      item.hi = __builtin_bswap64(LoadAs<uint64_t>(bytes));
      item.lo = uint64_t{__builtin_bswap32(LoadAs<uint32_t>(bytes + 8))} << 32 | NumberOf(item);
    }
    sorter_(items.data(), items.size(), hwy::SortAscending());
    for (size_t begin = 0, end = 1; begin < items.size(); begin = end++) {
      while (end < items.size() && items[end].hi == items[begin].hi &&
             (items[end].lo ^ items[begin].lo) >> 32 == 0)
        ++end;
      if (end - begin > 1) Sort(items.subspan(begin, end - begin), depth + kStep);
    }
  }

 private:
  static constexpr size_t kStep = 12;

  absl::FunctionRef<string_view(size_t)> key_of_;
  hwy::Sorter sorter_;
};

}  // namespace

std::vector<uint32_t> SortedByKey(size_t count, absl::FunctionRef<string_view(size_t)> key_of) {
  const Pages pages(count * sizeof(hwy::uint128_t));
  const std::span items(pages.As<hwy::uint128_t>(), count);
  for (size_t i = 0; i < count; ++i) items[i].lo = i;
  if (count > 1) KeySorter(key_of).Sort(items, 0);
  std::vector<uint32_t> order(count);
  std::transform(items.begin(), items.end(), order.begin(), KeySorter::NumberOf);
  return order;
}

}  // namespace dimkey
