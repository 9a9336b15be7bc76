#pragma once

#include <deque>
#include <filesystem>

#include "core/base.h"

namespace dimkey {

// Keeps chunks of bytes at stable addresses: the first in memory, the rest in an unnamed file that
// is mapped, so that the kernel can take those pages back.
class Spool {
 public:
  // Callers hand over chunks of about this size.
  static constexpr size_t kChunkBytes = size_t{4} << 20;
  static constexpr size_t kMemoryBytes = size_t{128} << 20;
  // For all the spools of a process, however many loads run at once.
  static constexpr size_t kSharedMemoryBytes = 2 * kMemoryBytes;

  explicit Spool(std::filesystem::path directory) : directory_(std::move(directory)) {}
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  ~Spool();

  // Takes the contents of `chunk`, which is left empty.
  absl::StatusOr<string_view> Keep(std::string& chunk);

 private:
  std::filesystem::path directory_;
  std::deque<std::string> in_memory_;
  size_t memory_bytes_ = 0;
  std::deque<string_view> mapped_;
  int file_ = -1;
  size_t file_bytes_ = 0;
};

}  // namespace dimkey
