#include "storage/witness.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "absl/strings/strip.h"
#include "core/hash.h"
#include "core/small_file.h"
#include "storage/database.h"

namespace dimkey {
namespace {

using Testimony = std::array<uint64_t, 2>;

Testimony TestimonyOf(uint64_t sequence) { return {sequence, Hash64(BytesOf(sequence), 0)}; }

// RocksDB's logs are blocks of fragments: checksum:u32 size:u16 type:u8 bytes.
bool EndsWithWholeRecord(string_view log) {
  constexpr size_t kLogBlock = 32768;
  constexpr size_t kHeader = 7;
  constexpr char kWhole = 1;
  constexpr char kLastFragment = 4;
  size_t at = 0;
  char type = 0;
  while (at + kHeader <= log.size()) {
    type = log[at + 6];
    if (type == 0) return false;
    at += kHeader + LoadAs<uint16_t>(&log[at + 4]);
    const size_t left = kLogBlock - at % kLogBlock;
    if (at < log.size() && left < kHeader) at += left;
  }
  return at == log.size() && (type == kWhole || type == kLastFragment);
}

// Each change gets a new manifest, which CURRENT names only once it is whole and synced.
absl::Status CheckManifest(const std::filesystem::path& directory) {
  absl::StatusOr<std::string> bytes = ReadSmallFile(directory / "CURRENT");
  if (bytes.ok()) {
    bytes = ReadSmallFile(directory / std::string(absl::StripSuffix(*bytes, "\n")), SIZE_MAX);
  }
  if (absl::IsPermissionDenied(bytes.status())) return bytes.status();
  if (!bytes.ok()) return Damaged(bytes.status().message());
  if (EndsWithWholeRecord(*bytes)) return absl::OkStatus();
  return Damaged(absl::StrCat("the MANIFEST in ", directory.string(), " ends early"));
}

}  // namespace

Witness::~Witness() {
  if (file_ >= 0) close(file_);
}

absl::Status Witness::Open(const std::filesystem::path& directory) {
  const std::filesystem::path path = directory / "WITNESS";
  file_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  Testimony read{};
  if (file_ < 0 || pread(file_, read.data(), sizeof read, 0) < 0) {
    return absl::ErrnoToStatus(errno, path.string());
  }
  if (read != TestimonyOf(read[0])) return absl::OkStatus();
  recorded_ = read[0];
  return CheckManifest(directory);
}

absl::Status Witness::Check(uint64_t sequence) const {
  if (sequence >= recorded_) return Record(sequence);
  return Damaged(
      absl::StrCat("its log ends at write ", sequence, ", but ", recorded_, " were acknowledged"));
}

absl::Status Witness::Record(uint64_t sequence) const {
  const Testimony testimony = TestimonyOf(sequence);
  if (pwrite(file_, testimony.data(), sizeof testimony, 0) >= 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write the store's WITNESS");
}

}  // namespace dimkey
