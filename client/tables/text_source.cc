#include "client/tables/text_source.h"

#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include "core/display.h"
#include "core/normalise.h"

namespace dimkey {

size_t NextLine(string_view text, size_t start) {
  const size_t end = text.find_first_of("\r\n", start);
  if (end == string_view::npos) return text.size();
  return end + (text.substr(end, 2) == "\r\n" ? 2 : 1);
}

TextSource::TextSource() : from_(nullptr, ucnv_close) {}

absl::StatusOr<std::unique_ptr<TextSource>> TextSource::Open(const std::string& path,
                                                             int standard_input,
                                                             const std::string& encoding) {
  std::unique_ptr<TextSource> source(new TextSource());
  ASSIGN_OR_RETURN(source->file_, ByteSource::Open(path, standard_input));
  const string_view start = source->file_->start();
  UErrorCode error = U_ZERO_ERROR;
  int32_t mark = 0;
  const char* marked =
      ucnv_detectUnicodeSignature(start.data(), static_cast<int32_t>(start.size()), &mark, &error);
  RETURN_IF_ERROR(source->file_->Read(mark, source->bytes_));
  source->encoding_ = marked != nullptr ? marked : encoding.empty() ? "UTF-8" : encoding;
  source->from_.reset(ucnv_open(source->encoding_.c_str(), &error));
  if (U_FAILURE(error)) return Invalid("--encoding ", Quoted(encoding), " is not a known encoding");
  ucnv_setToUCallBack(source->from_.get(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                      &error);
  return source;
}

absl::Status TextSource::Read(size_t size, std::string& out) {
  if (ucnv_getType(from_.get()) == UCNV_UTF8) return file_->Read(size, out);
  bytes_.clear();
  RETURN_IF_ERROR(file_->Read(size, bytes_));
  // No encoding gives more than two UTF-16 units for a byte.
  std::u16string wide(bytes_.size() * 2 + 8, u'\0');
  UChar* wide_end = wide.data();
  const char* next = bytes_.data();
  UErrorCode decoded = U_ZERO_ERROR;
  ucnv_toUnicode(from_.get(), &wide_end, wide.data() + wide.size(), &next, next + bytes_.size(),
                 nullptr, static_cast<UBool>(file_->done()), &decoded);
  icu::UnicodeString(false, wide.data(), static_cast<int32_t>(wide_end - wide.data()))
      .toUTF8String(out);
  if (U_FAILURE(decoded)) {
    out += '\xFF';
    failed_ = true;
  }
  return absl::OkStatus();
}

absl::Status TextSource::CheckText(string_view text, uint64_t line) const {
  if (IsUtf8(text)) return absl::OkStatus();
  for (size_t start = 0; IsUtf8(text.substr(start, NextLine(text, start) - start)); ++line) {
    start = NextLine(text, start);
  }
  return Invalid(DescribeRow(name(), line), ": the bytes are not ", encoding_,
                 "; name the file's encoding with --encoding, such as --encoding windows-1252");
}

}  // namespace dimkey
