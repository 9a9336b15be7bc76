#include "core/normalise.h"

#include <simdjson.h>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <atomic>

#include "absl/strings/ascii.h"
#include "core/bytes.h"

namespace dimkey {
namespace {

// ICU's normalisers are compiled in, and fail only when memory runs out.
const icu::Normalizer2& Get(const icu::Normalizer2* (*instance)(UErrorCode&)) {
  UErrorCode error = U_ZERO_ERROR;
  return *instance(error);
}

bool IsSymbol(UChar32 c) {
  return (U_GET_GC_MASK(c) & (U_GC_P_MASK | U_GC_S_MASK)) != 0 || u_isUWhiteSpace(c);
}

// Only the accents that alphabets share. Other marks, such as Indic vowel signs and the kana
// voicing marks, make a different letter, and dropping them would merge real keys.
bool IsAccent(UChar32 c) { return ublock_getCode(c) == UBLOCK_COMBINING_DIACRITICAL_MARKS; }

bool IsKatakana(UChar32 c) { return (c >= 0x30A1 && c <= 0x30F6) || c == 0x30FD || c == 0x30FE; }
constexpr UChar32 kKatakanaToHiragana = -0x60;

icu::UnicodeString FoldWidth(const icu::UnicodeString& text) {
  icu::UnicodeString folded;
  for (int32_t i = 0; i < text.length(); i = text.moveIndex32(i, 1)) {
    const UChar32 c = text.char32At(i);
    const int32_t type = u_getIntPropertyValue(c, UCHAR_DECOMPOSITION_TYPE);
    icu::UnicodeString plain(c);
    if (type == U_DT_WIDE || type == U_DT_NARROW) {
      Get(icu::Normalizer2::getNFKCInstance).getRawDecomposition(c, plain);
    }
    folded.append(plain);
  }
  return folded;
}

void FoldWithIcu(string_view utf8, IgnoreSet ignore, std::string& out) {
  const icu::StringPiece piece(utf8.data(), static_cast<int32_t>(utf8.size()));
  UErrorCode error = U_ZERO_ERROR;
  icu::UnicodeString text = icu::UnicodeString::fromUTF8(piece);
  if (ignore.Has(v1::IGNORE_WIDTH)) text = FoldWidth(text);
  // Folding is defined on decomposed text, and keeps it decomposed.
  text = Get(icu::Normalizer2::getNFDInstance).normalize(text, error);
  if (ignore.Has(v1::IGNORE_CASE)) text.foldCase();
  icu::UnicodeString kept;
  for (int32_t i = 0; i < text.length(); i = text.moveIndex32(i, 1)) {
    const UChar32 c = text.char32At(i);
    if (ignore.Has(v1::IGNORE_ACCENTS) && IsAccent(c)) continue;
    if (ignore.Has(v1::IGNORE_SYMBOLS) && IsSymbol(c)) continue;
    kept.append(ignore.Has(v1::IGNORE_KANA) && IsKatakana(c) ? c + kKatakanaToHiragana : c);
  }
  Get(icu::Normalizer2::getNFCInstance).normalize(kept, error).toUTF8String(out);
}

// What FoldWithIcu makes of one character, if no neighbour can change that: up to seven bytes, and
// in the top byte one more than their number. Otherwise kNeedsNeighbours.
constexpr uint64_t kNeedsNeighbours = UINT64_MAX;

uint64_t FoldAlone(UChar32 c, string_view utf8, IgnoreSet ignore) {
  const icu::Normalizer2& nfc = Get(icu::Normalizer2::getNFCInstance);
  const icu::UnicodeString own(c);
  std::string folded;
  FoldWithIcu(utf8, ignore, folded);
  for (const icu::UnicodeString& form :
       {own, FoldWidth(own), icu::UnicodeString::fromUTF8(folded)}) {
    if (!form.isEmpty() && !nfc.hasBoundaryBefore(form.char32At(0))) return kNeedsNeighbours;
  }
  if (folded.size() > 7) return kNeedsNeighbours;
  uint64_t packed = (folded.size() + 1) << 56;
  std::memcpy(&packed, folded.data(), folded.size());
  return packed;
}

// Returns false if the text must be folded as a whole.
bool FoldEachCharacter(string_view utf8, IgnoreSet ignore, std::string& scratch) {
  // Only the pages that are touched take memory.
  static std::atomic<uint64_t> known[IgnoreSet::kCount][0x10000];
  const auto* bytes = reinterpret_cast<const uint8_t*>(utf8.data());
  ByteWriter out(scratch, utf8.size() * 8);
  for (size_t next = 0; next < utf8.size();) {
    const size_t start = next;
    UChar32 c = 0;
    U8_NEXT_UNSAFE(bytes, next, c);
    if (c > 0xFFFF) return false;
    std::atomic<uint64_t>& own = known[ignore.number()][c];
    uint64_t folded = own.load(std::memory_order_relaxed);
    if (folded == 0)
      own.store(folded = FoldAlone(c, utf8.substr(start, next - start), ignore),
                std::memory_order_relaxed);
    if (folded == kNeedsNeighbours) return false;
    std::memcpy(out.at(), &folded, sizeof folded);
    out.at() += (folded >> 56) - 1;
  }
  return true;
}

string_view FoldUnicode(string_view utf8, IgnoreSet ignore, std::string& scratch) {
  const icu::StringPiece piece(utf8.data(), static_cast<int32_t>(utf8.size()));
  UErrorCode error = U_ZERO_ERROR;
  if (ignore == IgnoreSet() && Get(icu::Normalizer2::getNFCInstance).isNormalizedUTF8(piece, error))
    return utf8;
  scratch.clear();
  if (!FoldEachCharacter(utf8, ignore, scratch)) {
    scratch.clear();
    FoldWithIcu(utf8, ignore, scratch);
  }
  return Trim(scratch);
}

string_view FoldAscii(string_view text, IgnoreSet ignore, std::string& scratch) {
  const bool lower = ignore.Has(v1::IGNORE_CASE);
  const bool symbols = ignore.Has(v1::IGNORE_SYMBOLS);
  if (!lower && !symbols) return text;
  scratch.assign(text.data(), text.size());
  if (lower) {
    for (char& c : scratch) c = static_cast<char>(c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c);
  }
  if (symbols) {
    std::erase_if(scratch, [](char c) { return absl::ascii_ispunct(c) || absl::ascii_isspace(c); });
  }
  return scratch;
}

}  // namespace

bool IsAscii(string_view bytes) {
  uint64_t seen = 0;
  size_t i = 0;
  for (; i + 8 <= bytes.size(); i += 8) seen |= LoadAs<uint64_t>(bytes.data() + i);
  for (; i < bytes.size(); ++i) seen |= static_cast<uint8_t>(bytes[i]);
  return (seen & 0x8080808080808080) == 0;
}

bool IsUtf8(string_view bytes) {
  return bytes.empty() || simdjson::validate_utf8(bytes.data(), bytes.size());
}

string_view Trim(string_view text) {
  const auto plain = [](char c) { return static_cast<signed char>(c) > ' '; };
  if (text.empty() || (plain(text.front()) && plain(text.back()))) return text;
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  int32_t begin = 0;
  auto end = static_cast<int32_t>(text.size());
  UChar32 c = 0;
  for (int32_t next = begin; begin < end; begin = next) {
    U8_NEXT(bytes, next, end, c);
    if (!u_isUWhiteSpace(c)) break;
  }
  for (int32_t previous = end; begin < end; end = previous) {
    U8_PREV(bytes, begin, previous, c);
    if (!u_isUWhiteSpace(c)) break;
  }
  return text.substr(begin, end - begin);
}

std::optional<string_view> NormaliseText(string_view text, IgnoreSet ignore, std::string& scratch) {
  if (IsAscii(text)) return FoldAscii(Trim(text), ignore, scratch);
  if (!IsUtf8(text)) return std::nullopt;
  return FoldUnicode(Trim(text), ignore, scratch);
}

std::string FoldName(string_view name) {
  static const IgnoreSet kCase = [] {
    google::protobuf::RepeatedField<int> values;
    values.Add(v1::IGNORE_CASE);
    return IgnoreSet(values);
  }();
  std::string scratch;
  std::string folded(NormaliseText(name, kCase, scratch).value_or(name));
  std::erase_if(folded, [](char c) { return absl::ascii_isspace(c) || c == '_' || c == '-'; });
  return folded;
}

}  // namespace dimkey
