#pragma once

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/base.h"
#include "core/random.h"

namespace dimkey {

// For a load that was given no id: 20240301-021500-3fa9c1d2e07b.
inline std::string NewLoadId() {
  return absl::StrFormat("%s-%012x",
                         absl::FormatTime("%Y%m%d-%H%M%S", absl::Now(), absl::UTCTimeZone()),
                         RandomSeed() >> 16);
}

}  // namespace dimkey
