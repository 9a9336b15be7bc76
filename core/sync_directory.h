// The one system call that the store and the client's output files share.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "core/base.h"

namespace dimkey {

// A new or renamed file is durable only once its directory is synced.
inline absl::Status SyncDirectory(const std::filesystem::path& path) {
  const int directory = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const int error = directory < 0 || fsync(directory) != 0 ? errno : 0;
  if (directory >= 0) close(directory);
  return error == 0 ? absl::OkStatus() : absl::ErrnoToStatus(error, path.string());
}

}  // namespace dimkey
