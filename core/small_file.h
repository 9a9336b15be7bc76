#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>

#include "core/base.h"
#include "core/display.h"
#include "core/limits.h"

namespace dimkey {

// All of a file that holds settings or credentials.
inline absl::StatusOr<std::string> ReadSmallFile(const std::filesystem::path& path,
                                                 size_t limit = kMaxSchemaBytes) {
  const auto close_file = [](FILE* file) { fclose(file); };
  const std::string name = Printable(path.string());
  const std::unique_ptr<FILE, decltype(close_file)> file(fopen(path.c_str(), "rbe"));
  if (!file) return absl::ErrnoToStatus(errno, name);
  std::string bytes;
  char buffer[4096];
  while (const size_t got = fread(buffer, 1, sizeof buffer, file.get())) {
    bytes.append(buffer, got);
    if (bytes.size() > limit) return Invalid(name, " is past the limit of ", limit, " bytes");
  }
  if (ferror(file.get()) != 0) return absl::ErrnoToStatus(errno, name);
  return bytes;
}

}  // namespace dimkey
