// A file's bytes as UTF-8 text.
#pragma once

#include <memory>

#include "core/base.h"

struct UConverter;

namespace dimkey {

class TextSource {
 public:
  // `path` may be "-", for the descriptor `standard_input`. The encoding is the one that a byte
  // order mark gives, or else `encoding`, or else UTF-8.
  static absl::StatusOr<std::unique_ptr<TextSource>> Open(const std::string& path,
                                                          int standard_input,
                                                          const std::string& encoding);
  ~TextSource();

  // Appends about `size` bytes, or what is left. The cuts depend on the file's content alone.
  // Input that does not decode comes through as bytes that are not UTF-8, for the caller to place.
  absl::Status Read(size_t size, std::string& out);
  bool done() const { return done_; }

  // For messages and the garbage log: the path, or its end if it is long.
  const std::string& name() const { return name_; }
  const std::string& encoding() const { return encoding_; }
  // Whether opening the path again gives the same input.
  bool is_repeatable() const { return repeatable_; }
  // From 0 to 1, or negative if the size is unknown.
  double progress() const;

 private:
  using Converter = std::unique_ptr<UConverter, void (*)(UConverter*)>;

  TextSource();
  absl::Status ReadBytes(size_t size, std::string& out);

  std::string name_;
  std::string encoding_;
  int file_ = -1;
  bool repeatable_ = false;
  uint64_t size_ = 0;
  uint64_t position_ = 0;
  bool done_ = false;
  std::string bytes_;  // Read but not yet decoded.
  Converter from_;
};

}  // namespace dimkey
