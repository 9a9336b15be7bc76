#include "core/guards.h"

#include <cmath>

#include "absl/strings/str_format.h"

namespace dimkey {
namespace {

constexpr double kDefaultExpirePercent = 20;
constexpr uint64_t kAlwaysExpirable = 10;

double Percent(uint64_t part, uint64_t whole) {
  return whole == 0 ? 100 : 100 * static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

std::string DescribeShare(uint64_t part, uint64_t whole) {
  return absl::StrFormat("%d of %d (%.3g%%)", part, whole, Percent(part, whole));
}

bool Exceeds(uint64_t part, uint64_t whole, double percent) {
  return part > 0 && Percent(part, whole) > percent;
}

absl::Status CheckRejectShare(uint64_t rejected, uint64_t rows, double max_percent) {
  if (rejected > 0 && rejected == rows) return Invalid("every row is unusable");
  if (!Exceeds(rejected, rows, max_percent)) return absl::OkStatus();
  return Invalid("unusable rows are ", DescribeShare(rejected, rows), ", past --max-rejects ",
                 max_percent);
}

absl::Status CheckExpiry(uint64_t expired, uint64_t live, bool empty,
                         std::optional<double> max_percent) {
  if (empty && !max_percent) {
    return Refused("the snapshot is empty; if that is right, give --max-expire 100");
  }
  if (!max_percent && expired <= kAlwaysExpirable) return absl::OkStatus();
  if (!Exceeds(expired, live, max_percent.value_or(kDefaultExpirePercent))) return absl::OkStatus();
  return Refused("the snapshot would delete ", DescribeShare(expired, live),
                 " live members; if that is right, give --max-expire ",
                 std::ceil(Percent(expired, live)));
}

}  // namespace dimkey
