#pragma once

#include <random>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/base.h"

namespace dimkey {

// For a load that was given no id: 20240301-021500-3fa9c1d2e07b.
inline std::string NewLoadId() {
  std::random_device random;
  return absl::StrFormat("%s-%08x%04x",
                         absl::FormatTime("%Y%m%d-%H%M%S", absl::Now(), absl::UTCTimeZone()),
                         random(), random() & 0xFFFF);
}

}  // namespace dimkey
