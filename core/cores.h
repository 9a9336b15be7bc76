#pragma once

#include <sched.h>

#include <algorithm>
#include <fstream>

namespace dimkey {

// How many threads can run at once: the cores that the process may use, within its container's
// quota.
inline size_t UsableCores() {
  static const size_t kCores = [] {
    cpu_set_t allowed;
    size_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    size_t quota = 0;
    size_t period = 0;
    if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
      cores = std::min(cores, (quota + period - 1) / period);
    }
    return std::max<size_t>(cores, 1);
  }();
  return kCores;
}

}  // namespace dimkey
