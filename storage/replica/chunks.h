// Edits as PostgreSQL holds them: packed, so that a million members are a few hundred rows.
//
//   chunk := run* checksum:u64
//   run   := family:u8 prefix-size:u8 prefix size:u32 edit*     in key order, all in one range
//   edit  := key-size:varint value-size+1:varint key value      the key less the prefix; 0 deletes
//
// Where two runs have the same key, the later one counts.
#pragma once

#include <functional>
#include <map>

#include "storage/replica/streams.h"
#include "storage/spool.h"

namespace dimkey {

class Packer {
 public:
  using Sink = std::function<absl::Status(std::string chunk)>;

  // `full` gets each chunk but the last.
  explicit Packer(Sink full) : full_(std::move(full)) {}

  // REQUIRES: `key` is in `range`.
  absl::Status Add(const KeyRange& range, string_view key, std::optional<string_view> value);
  // Adds all that `reader` has of a stream, or else a deletion of each key.
  absl::Status AddStream(const Database::Reader& reader, StreamId stream, bool as_deletions);
  // The last chunk, which may have no run.
  std::string Finish();

 private:
  void CloseRun();

  Sink full_;
  std::string chunk_;
  size_t run_start_ = 0;  // Of the open run's edits; 0 if none is open.
  KeyRange range_{};
  std::string last_key_;
};

// Merges chunks, of any total size, into one transaction.
class Unpacker {
 public:
  explicit Unpacker(const std::filesystem::path& scratch) : spool_(scratch) {}

  absl::Status Add(string_view chunk);
  // The transaction must not outlive this. Call it once.
  absl::StatusOr<Transaction> Finish();

 private:
  struct Runs {
    std::vector<string_view> edits;
    size_t bytes = 0;
  };

  absl::Status KeepPending();

  Spool spool_;
  std::string pending_;
  std::map<std::pair<Family, std::string>, Runs> ranges_;
};

}  // namespace dimkey
