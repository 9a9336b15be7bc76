// The quick ways of handling text, each against the plain one.
#include "core/normalise.h"

#include <unicode/unistr.h>

#include <random>

#include "core/bytes.h"
#include "storage/sort_keys.h"
#include "tests/harness.h"

namespace dimkey {
namespace {

// A character past U+FFFF, which folds to itself, makes the text be folded as a whole.
TEST(Normalise, EachCharacterAloneFoldsAsTheWholeTextDoes) {
  constexpr std::pair<int, int> kRanges[] = {
      {0x20, 0x17F},    {0x300, 0x3FF},   {0x900, 0xDFF},   {0xF40, 0xFBF},   {0x1100, 0x11FF},
      {0x1E00, 0x219F}, {0x3040, 0x318F}, {0xAC00, 0xAC40}, {0xFB00, 0xFB4F}, {0xFF00, 0xFFEE}};
  const std::string rare = "\U00020000";
  std::mt19937 random(1);
  for (int i = 0; i < 60'000; ++i) {
    google::protobuf::RepeatedField<int> values;
    for (int value = 1; value <= v1::Ignore_MAX; ++value) {
      if (random() % 2 == 0) values.Add(value);
    }
    std::string text = "é";
    for (int n = 0; n < 3; ++n) {
      const auto [low, high] =
          kRanges[(i + (random() % 4 == 0 ? random() : 0)) % std::size(kRanges)];
      icu::UnicodeString(static_cast<UChar32>(low + random() % (high - low + 1)))
          .toUTF8String(text);
    }
    text += "x";
    std::string a;
    std::string b;
    ASSERT_EQ(absl::StrCat(*NormaliseText(text, IgnoreSet(values), a), rare),
              *NormaliseText(text + rare, IgnoreSet(values), b))
        << text;
  }
}

TEST(Bytes, AgreeWithTheLibrary) {
  std::mt19937_64 random(1);
  char text[20];
  for (int i = 0; i < 200'000; ++i) {
    const auto number =
        i < 20'000 ? int64_t{i} * 10'001 : static_cast<int64_t>(random()) >> (i % 64);
    ASSERT_EQ(std::string(text, PutDecimal(number, text)), std::to_string(number));
  }
  for (std::string bytes; bytes.size() < 70; bytes += static_cast<char>(random())) {
    std::string copy(bytes.size(), '\0');
    CopyBytes(bytes, copy.data());
    ASSERT_EQ(copy, bytes);
    ASSERT_TRUE(SameBytes(copy, bytes));
    for (char& byte : copy) {
      byte ^= 1;
      ASSERT_FALSE(SameBytes(copy, bytes));
      byte ^= 1;
    }
  }
}

TEST(Bytes, KeysSortAsStringsDo) {
  std::mt19937 random(1);
  std::set<std::string> distinct;
  while (distinct.size() < 20'000) {
    std::string key = "shared" + std::string(random() % 3 * 11, random() % 2 == 0 ? '\0' : 'x');
    for (size_t n = random() % 12; n > 0; --n) key += "\0a\xFF"[random() % 3];
    distinct.insert(key);
  }
  Texts keys(distinct.begin(), distinct.end());
  std::shuffle(keys.begin(), keys.end(), random);
  auto expected = distinct.begin();
  for (const uint32_t i :
       SortedByKey(keys.size(), [&](size_t at) { return string_view(keys[at]); }))
    ASSERT_EQ(keys[i], *expected++);
  EXPECT_EQ(expected, distinct.end());
}

}  // namespace
}  // namespace dimkey
