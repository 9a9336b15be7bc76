#include "storage/spool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

namespace dimkey {
namespace {

std::atomic<size_t> all_spools_memory{0};

}  // namespace

Spool::~Spool() {
  all_spools_memory -= memory_bytes_;
  for (const string_view chunk : mapped_) munmap(const_cast<char*>(chunk.data()), chunk.size());
  if (file_ >= 0) close(file_);
}

absl::StatusOr<string_view> Spool::Keep(std::string& chunk) {
  if (chunk.empty()) return string_view("");
  if (memory_bytes_ + chunk.size() <= kMemoryBytes && all_spools_memory < kSharedMemoryBytes) {
    all_spools_memory += chunk.size();
    memory_bytes_ += chunk.size();
    return in_memory_.emplace_back(std::exchange(chunk, {}));
  }
  const auto failed = [] { return absl::ErrnoToStatus(errno, "cannot spool a load to disk"); };
  if (file_ < 0) {
    std::string path = directory_ / "spool-XXXXXX";
    file_ = mkstemp(path.data());
    if (file_ < 0 || unlink(path.c_str()) != 0) return failed();
  }
  for (size_t done = 0; done < chunk.size();) {
    const ssize_t written =
        pwrite(file_, &chunk[done], chunk.size() - done, static_cast<off_t>(file_bytes_ + done));
    if (written < 0) return failed();
    done += written;
  }
  void* mapped =
      mmap(nullptr, chunk.size(), PROT_READ, MAP_SHARED, file_, static_cast<off_t>(file_bytes_));
  if (mapped == MAP_FAILED) return failed();
  const size_t page = sysconf(_SC_PAGESIZE);
  file_bytes_ += (chunk.size() + page - 1) / page * page;
  mapped_.emplace_back(static_cast<const char*>(mapped), chunk.size());
  chunk.clear();
  return mapped_.back();
}

}  // namespace dimkey
