// XXH3, inlined: keys are short, so a call into the shared library would cost as much as the hash.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>

#include "core/base.h"

namespace dimkey {

// 128 bits that stand for some bytes. All zero stands for none.
struct Fingerprint {
  uint64_t low = 0;
  uint64_t high = 0;

  bool operator==(const Fingerprint&) const = default;
};

[[gnu::always_inline]] inline uint64_t Hash64(string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

// The same in every process, so it can be stored.
[[gnu::flatten]] inline Fingerprint FingerprintOf(string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

// The fingerprint of a sequence of byte strings, each with a few numbers.
class Digest {
 public:
  void Add(string_view bytes, const std::array<int64_t, 4>& numbers = {}) {
    Add(FingerprintOf(bytes), numbers);
  }
  [[gnu::flatten]] void Add(Fingerprint bytes, const std::array<int64_t, 4>& numbers) {
    const struct {
      Fingerprint before;
      Fingerprint added;
      std::array<int64_t, 4> numbers;
    } step{state_, bytes, numbers};
    state_ = FingerprintOf(BytesOf(step));
  }
  std::string bytes() const { return std::string(BytesOf(state_)); }

 private:
  Fingerprint state_;
};

}  // namespace dimkey
