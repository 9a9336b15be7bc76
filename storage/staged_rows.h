// The checked rows of an upsert, held until its commit.
#pragma once

#include <filesystem>
#include <vector>

#include "core/hash.h"
#include "core/row_reader.h"
#include "storage/spool.h"

namespace dimkey {

// Rows' bytes go to a spool. What stays in memory is about 40 bytes a row.
class StagedRows {
 public:
  static constexpr uint32_t kNone = kNoOrigin;

  // A view of one row.
  struct Staged {
    uint64_t number;
    Micros time;
    int64_t sequence;
    Micros until;
    Observation::Kind kind;
    string_view key;
    Row row;
  };

  explicit StagedRows(std::filesystem::path scratch) : spool_(std::move(scratch)) {}

  absl::Status Add(const Staged& row);
  // Ends the adding.
  absl::Status Seal();

  uint32_t size() const { return static_cast<uint32_t>(rows_.size() + chunk_offsets_.size()); }
  const std::filesystem::path& scratch() const { return spool_.directory(); }
  Staged operator[](uint32_t index) const;
  // Puts `row` in the place of one. REQUIRES: not yet grouped, or the same key.
  void Replace(uint32_t index, const Staged& row);

  // Links the rows that have the same key.
  void Group();
  // REQUIRES, for these: Group.
  bool IsFirst(uint32_t index) const { return first_[index] == index; }
  uint32_t First(uint32_t index) const { return first_[index]; }
  uint32_t Next(uint32_t index) const { return next_[index]; }
  bool Contains(string_view key) const;
  // Whether any key has several rows.
  bool has_groups() const { return has_groups_; }
  // Frees the bytes of the rows before `index`, as far as it can. Contains no longer works.
  void ReleaseBefore(uint32_t index);

 private:
  static void Encode(const Staged& row, std::string& out);
  size_t Locate(string_view key, uint64_t hash) const;

  Spool spool_;
  std::string chunk_;
  std::vector<uint32_t> chunk_offsets_;
  std::vector<const char*> rows_;
  std::vector<uint32_t> chunk_ends_;  // The rows up to the end of each spooled chunk.
  Arena replacements_;
  bool has_groups_ = false;

  uint64_t seed_ = 0;
  // Open addressing: the hash's top half, then one more than the index of the key's latest row.
  std::vector<uint64_t> slots_;
  std::vector<uint32_t> first_;
  std::vector<uint32_t> next_;
};

}  // namespace dimkey
