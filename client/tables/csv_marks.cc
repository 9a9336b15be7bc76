// Highway compiles this file once for each instruction set, and picks one at run time.
#include "client/tables/csv_marks.h"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "client/tables/csv_marks.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace dimkey::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// One word of marks for each 64 bytes.
size_t MarkWords(const uint8_t* text, size_t words, uint8_t delimiter, uint64_t* marks) {
  size_t count = 0;
  const hn::CappedTag<uint8_t, 64> d;
  for (size_t word = 0; word < words; ++word) {
    uint64_t all = 0;
    for (size_t i = 0; i < 64; i += hn::Lanes(d)) {
      const auto bytes = hn::LoadU(d, text + word * 64 + i);
      const auto in_row =
          hn::Or(hn::Eq(bytes, hn::Set(d, delimiter)), hn::Eq(bytes, hn::Set(d, '"')));
      const auto at_end = hn::Or(hn::Eq(bytes, hn::Set(d, '\n')), hn::Eq(bytes, hn::Set(d, '\r')));
      uint64_t bits = 0;
      hn::StoreMaskBits(d, hn::Or(in_row, at_end), reinterpret_cast<uint8_t*>(&bits));
      all |= bits << i;
    }
    marks[word] = all;
    count += hwy::PopCount(all);
  }
  return count;
}

}  // namespace dimkey::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dimkey {

HWY_EXPORT(MarkWords);

size_t MarkCsvSyntax(const char* text, size_t size, char delimiter, uint64_t* marks) {
  const size_t words = size / 64;
  uint8_t rest[64] = {};
  if (size % 64 != 0) std::memcpy(rest, text + words * 64, size % 64);
  const auto mark = HWY_DYNAMIC_DISPATCH(MarkWords);
  return mark(reinterpret_cast<const uint8_t*>(text), words, delimiter, marks) +
         mark(rest, 1, delimiter, marks + words);
}

}  // namespace dimkey
#endif
