#include "core/display.h"

#include <unicode/uchar.h>
#include <unicode/utf8.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace dimkey {
namespace {

std::string Escape(string_view text, bool controls) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  const auto size = static_cast<int32_t>(text.size());
  std::string out;
  for (int32_t next = 0; next < size;) {
    const int32_t start = next;
    UChar32 c = 0;
    U8_NEXT(bytes, next, size, c);
    if (c < 0 || (controls && (c < ' ' || c == 0x7F))) {
      for (int32_t i = start; i < next; ++i) absl::StrAppendFormat(&out, "\\x%02x", bytes[i]);
    } else if (controls && c > 0x7F &&
               (u_iscntrl(c) || u_hasBinaryProperty(c, UCHAR_BIDI_CONTROL))) {
      absl::StrAppendFormat(&out, "\\u%04x", c);
    } else {
      Append(out, text.substr(start, next - start));
    }
  }
  return out;
}

}  // namespace

std::string ValidText(string_view bytes) { return Escape(bytes, false); }

std::string Printable(string_view bytes) { return Escape(bytes, true); }

std::string Quoted(string_view bytes) {
  size_t shown = std::min<size_t>(bytes.size(), 60);
  while (shown > 0 && shown < bytes.size() && U8_IS_TRAIL(bytes[shown])) --shown;
  return absl::StrCat("\"", Printable(bytes.substr(0, shown)), shown < bytes.size() ? "..." : "",
                      "\"");
}

std::string DescribeRow(string_view source, uint64_t row) {
  return absl::StrCat(Printable(source), source.empty() ? "row " : " line ", row);
}

void AppendCsvField(string_view field, char delimiter, std::string& out) {
  const bool quote = std::any_of(field.begin(), field.end(), [=](char c) {
    return c == delimiter || c == '"' || c == '\n' || c == '\r';
  });
  if (quote) {
    absl::StrAppend(&out, "\"", absl::StrReplaceAll(field, {{"\"", "\"\""}}), "\"");
  } else {
    Append(out, field);
  }
}

std::string JoinKey(std::span<const string_view> parts) {
  if (parts.size() == 1) return std::string(parts[0]);
  std::string row;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) row += ',';
    AppendCsvField(parts[i], ',', row);
  }
  return row;
}

std::string ShortName(const google::protobuf::EnumValueDescriptor& value) {
  const size_t prefix = value.type()->value(0)->name().size() - string_view("UNSPECIFIED").size();
  return absl::AsciiStrToLower(value.name().substr(prefix));
}

}  // namespace dimkey
