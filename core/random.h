#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdlib>

namespace dimkey {

// Unknown to callers. std::random_device asks the processor for its features each time that one is
// made, which in a virtual machine takes longer than a small lookup.
inline uint64_t RandomSeed() {
  uint64_t bits = 0;
  if (getentropy(&bits, sizeof bits) != 0) std::abort();
  return bits;
}

}  // namespace dimkey
