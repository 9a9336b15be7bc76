// Copying, writing and comparing short texts in line. A call into the C library costs more than the
// work.
#pragma once

#include <array>
#include <bit>
#include <charconv>

#include "core/base.h"

namespace dimkey {

// Where the text is in a small buffer, GCC warns of the branches that only a longer one takes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Warray-bounds"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wstringop-overread"
#endif

// Returns the end of the copy. Touches no byte outside either range.
[[gnu::always_inline]] inline char* CopyBytes(string_view from, char* to) {
  const size_t size = from.size();
  const auto ends = [&](auto word) {
    std::memcpy(to, from.data(), sizeof word);
    std::memcpy(to + size - sizeof word, from.data() + size - sizeof word, sizeof word);
  };
  if (size > 32) {
    std::memcpy(to, from.data(), size);
  } else if (size >= 16) {
    ends(std::array<char, 16>());
  } else if (size >= 8) {
    ends(uint64_t());
  } else if (size >= 4) {
    ends(uint32_t());
  } else if (size > 0) {
    to[0] = from[0];
    to[size / 2] = from[size / 2];
    to[size - 1] = from[size - 1];
  }
  return to + size;
}

inline constexpr size_t kCopySlack = 32;

// As CopyBytes, with no branch on the size of a short text. It may read on up to `readable`, and
// needs room to write kCopySlack bytes too many.
[[gnu::always_inline]] inline char* CopyWithSlack(string_view from, const char* readable,
                                                  char* to) {
  if (from.size() <= kCopySlack && readable - from.data() >= ptrdiff_t{kCopySlack}) [[likely]] {
    std::memcpy(to, from.data(), kCopySlack);
  } else if (!from.empty()) {
    std::memcpy(to, from.data(), from.size());
  }
  return to + from.size();
}

// Writes a number in decimal, and returns its end. Needs room for 20 bytes. Surrogate keys have
// lengths that no branch can predict, so up to eight digits are worked out side by side.
inline char* PutDecimal(int64_t number, char* to) {
  if (number <= 0 || number > 99'999'999) return std::to_chars(to, to + 20, number).ptr;
  const auto value = static_cast<uint64_t>(number);
  const uint64_t fours = value / 10'000 | value % 10'000 << 32;
  const uint64_t hundreds = fours * 10'486 >> 20 & 0x0000007F0000007F;
  const uint64_t twos = hundreds | (fours - hundreds * 100) << 16;
  const uint64_t tens = twos * 103 >> 10 & 0x000F000F000F000F;
  const uint64_t digits = tens | (twos - tens * 10) << 8;
  const int zeros = std::countr_zero(digits) / 8;
  const uint64_t text = (digits | 0x3030303030303030) >> (zeros * 8);
  std::memcpy(to, &text, sizeof text);
  return to + 8 - zeros;
}

inline bool SameBytes(string_view a, string_view b) {
  const size_t size = a.size();
  if (size != b.size()) return false;
  const auto differ = [&](auto word, size_t at) -> uint64_t {
    return LoadAs<decltype(word)>(a.data() + at) ^ LoadAs<decltype(word)>(b.data() + at);
  };
  if (size < 4 || size > 64) return a == b;
  if (size < 8) return (differ(uint32_t(), 0) | differ(uint32_t(), size - 4)) == 0;
  uint64_t bits = differ(uint64_t(), size - 8);
  for (size_t at = 0; at + 8 < size; at += 8) bits |= differ(uint64_t(), at);
  return bits == 0;
}

#pragma GCC diagnostic pop

// Appends to a string through a pointer. The string is right again once this is gone.
class ByteWriter {
 public:
  // Has room for `most` bytes.
  ByteWriter(std::string& out, size_t most) : out_(out) {
    const size_t size = out.size();
    out.resize(size + most);
    at_ = out.data() + size;
  }
  ByteWriter(const ByteWriter&) = delete;
  ~ByteWriter() { out_.resize(at_ - out_.data()); }

  void Put(char byte) { *at_++ = byte; }
  void Put(string_view bytes) { at_ = CopyBytes(bytes, at_); }
  char*& at() { return at_; }

 private:
  std::string& out_;
  char* at_;
};

}  // namespace dimkey
