#include "client/tables/text_source.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unicode/ucnv.h>
#include <unicode/unistr.h>
#include <unistd.h>

#include "absl/strings/match.h"
#include "core/display.h"
#include "core/limits.h"

namespace dimkey {
namespace {

absl::Status CheckIsText(string_view start) {
  static constexpr std::pair<const char*, const char*> kFormats[] = {
      {"PK\x03\x04", "a workbook or zip archive; save the sheet as CSV"},
      {"\xD0\xCF\x11\xE0", "a workbook; save the sheet as CSV"},
      {"PAR1\x15", "a Parquet file; convert it to CSV"},
      {"\x1F\x8B", "compressed; pipe it through gzip -dc, and give - as the source"},
      {"\x28\xB5\x2F\xFD", "compressed; pipe it through zstd -dc, and give - as the source"}};
  for (const auto& [magic, advice] : kFormats) {
    if (absl::StartsWith(start, magic)) return Invalid("this is ", advice);
  }
  return absl::OkStatus();
}

}  // namespace

TextSource::TextSource() : from_(nullptr, ucnv_close) {}

TextSource::~TextSource() {
  if (file_ >= 0) close(file_);
}

absl::StatusOr<std::unique_ptr<TextSource>> TextSource::Open(const std::string& path,
                                                             int standard_input,
                                                             const std::string& encoding) {
  // The rest of a URL may hold a password, so it is not repeated.
  if (absl::StrContains(path, "://")) return Invalid("the source must be a file or -, not a URL");
  std::unique_ptr<TextSource> source(new TextSource());
  source->name_ = path == "-" ? "stdin" : Printable(path);
  if (std::string& name = source->name_; name.size() > kMaxNameBytes) {
    size_t start = name.size() - kMaxNameBytes;
    while (U8_IS_TRAIL(name[start])) ++start;
    name.erase(0, start);
  }
  source->file_ = path == "-" ? dup(standard_input) : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat file {};
  if (source->file_ < 0 || fstat(source->file_, &file) != 0) {
    return absl::ErrnoToStatus(errno, source->name_);
  }
  source->size_ = S_ISREG(file.st_mode) ? file.st_size : 0;
  source->repeatable_ = S_ISREG(file.st_mode) && path != "-";
  RETURN_IF_ERROR(source->ReadBytes(8, source->bytes_));
  source->done_ = false;
  RETURN_IF_ERROR(Within(source->name_, CheckIsText(source->bytes_)));

  UErrorCode error = U_ZERO_ERROR;
  int32_t mark = 0;
  const char* marked = ucnv_detectUnicodeSignature(
      source->bytes_.data(), static_cast<int32_t>(source->bytes_.size()), &mark, &error);
  source->bytes_.erase(0, mark);
  source->encoding_ = marked != nullptr ? marked : encoding.empty() ? "UTF-8" : encoding;
  source->from_.reset(ucnv_open(source->encoding_.c_str(), &error));
  if (U_FAILURE(error)) return Invalid("--encoding ", Quoted(encoding), " is not a known encoding");
  ucnv_setToUCallBack(source->from_.get(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                      &error);
  return source;
}

absl::Status TextSource::ReadBytes(size_t size, std::string& out) {
  size_t filled = out.size();
  out.resize(filled + size);
  while (filled < out.size() && !done_) {
    const ssize_t got = read(file_, &out[filled], out.size() - filled);
    if (got < 0) return absl::ErrnoToStatus(errno, name_);
    done_ = got == 0;
    filled += got;
    position_ += got;
  }
  out.resize(filled);
  return absl::OkStatus();
}

absl::Status TextSource::Read(size_t size, std::string& out) {
  if (ucnv_getType(from_.get()) == UCNV_UTF8) {
    out += std::exchange(bytes_, {});
    return ReadBytes(size, out);
  }
  RETURN_IF_ERROR(ReadBytes(size, bytes_));
  // No encoding gives more than two UTF-16 units for a byte.
  std::u16string wide(bytes_.size() * 2 + 8, u'\0');
  UChar* wide_end = wide.data();
  const char* next = bytes_.data();
  UErrorCode decoded = U_ZERO_ERROR;
  ucnv_toUnicode(from_.get(), &wide_end, wide.data() + wide.size(), &next, next + bytes_.size(),
                 nullptr, static_cast<UBool>(done_), &decoded);
  bytes_.clear();
  icu::UnicodeString(false, wide.data(), static_cast<int32_t>(wide_end - wide.data()))
      .toUTF8String(out);
  if (U_FAILURE(decoded)) {
    out += '\xFF';
    done_ = true;
  }
  return absl::OkStatus();
}

double TextSource::progress() const {
  return size_ == 0 ? -1 : static_cast<double>(position_) / static_cast<double>(size_);
}

}  // namespace dimkey
