// Packs a commit's records into blocks.
#pragma once

#include <future>
#include <vector>

#include "storage/format.h"
#include "storage/spool.h"
#include "storage/table_file.h"

namespace dimkey {

// For one thread.
class BlockWriter {
 public:
  BlockWriter(const Database& database, uint32_t dimension, uint64_t first_block)
      : database_(database),
        prefix_(keys::Blocks(dimension)),
        first_(first_block),
        next_(first_block),
        spool_(database.scratch_directory()) {}

  // From now on, many blocks go straight to their table file, on another thread. That rules out a
  // transaction that goes through the log or through PostgreSQL. REQUIRES: no record yet.
  void WriteAhead() { ahead_ = true; }

  // Where the next record goes.
  Location location() const {
    return MakeLocation(next_, chunk_.bytes.size() - chunk_.starts.back());
  }
  absl::Status Add(const Record& record);
  // Ends the adding, and returns the number after the last block's.
  absl::StatusOr<uint64_t> Finish();
  // REQUIRES: Finish. This must outlive the transaction.
  void AddTo(Transaction& transaction) const;

 private:
  struct Chunk {
    std::vector<string_view> BlocksAt(const char* copy) const;

    std::string bytes;
    std::vector<size_t> starts = {0};  // The last is that of the open block.
  };

  SortedEdits EditsOf(std::span<const string_view> blocks, uint64_t first) const;
  void CloseBlock();
  absl::Status PassOn(bool last);

  const Database& database_;
  const std::string prefix_;
  const uint64_t first_;
  uint64_t next_;
  bool ahead_ = false;
  RecordEncoder encoder_;
  Chunk chunk_;

  Spool spool_;
  std::vector<string_view> spooled_;

  std::unique_ptr<TableFile> table_;
  Chunk writing_;
  std::future<absl::Status> written_;  // Last, since it uses the others.
};

}  // namespace dimkey
