// Picks the rows of a delta load: those near or past the watermark that no earlier load has taken.
//
// A source transaction can commit after a load has read past its rows' timestamps. So each load
// reads again an overlap below the watermark, and remembers the rows in it by their hashes.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "client/tables/table_reader.h"
#include "core/hash.h"
#include "dimkey/disk/delta.pb.h"

namespace dimkey {

struct DeltaOptions {
  bool moves_watermark() const { return !column.empty() && from.empty(); }

  std::string column;   // If empty, the load is no delta load.
  std::string from;     // Takes every row from this value on, whatever the watermark is.
  std::string overlap;  // A duration such as 2h, or a whole number.
  std::string name;     // Stands for the source and a target file, where their paths vary.
};

class DeltaFilter {
 public:
  // `memo` is what the last load left, or empty. Tells `reader` which rows it can leave out.
  static absl::StatusOr<std::unique_ptr<DeltaFilter>> Make(const DeltaOptions& options,
                                                           TableReader& reader,
                                                           const absl::TimeZone& zone,
                                                           const v1::TimeFormat& format,
                                                           disk::DeltaMemo memo);

  // Takes only the rows that the load which left `memo` took.
  void Repeat(const disk::DeltaMemo& memo);

  // Drops the rows that are not to be loaded.
  absl::Status Apply(CsvChunk& chunk);

  // For the next load. Call it once, after the last chunk.
  disk::DeltaMemo Finish();

  // For people.
  std::string Describe() const;

 private:
  using Counts = absl::flat_hash_map<uint64_t, uint32_t>;
  struct SeenRow {
    int64_t value;
    uint64_t hash;

    auto operator<=>(const SeenRow&) const = default;
  };

  DeltaFilter(DeltaOptions options, const TableReader& reader, TimeParser times,
              disk::DeltaMemo memo)
      : options_(std::move(options)),
        reader_(reader),
        times_(std::move(times)),
        memo_(std::move(memo)) {}

  absl::Status Begin();
  absl::Status SetKind(bool is_time);
  absl::StatusOr<int64_t> Parse(string_view text);
  absl::StatusOr<bool> Takes(const CsvChunk& chunk, const CsvRow& row);
  uint64_t HashRow(const CsvChunk& chunk, const CsvRow& row);
  Counts CountRows(const disk::DeltaMemo& memo) const;
  // Uses up one of the rows that `counts` has of `memo`, if this is one.
  bool Consume(const disk::DeltaMemo& memo, Counts& counts, SeenRow row) const;
  int64_t FloorBelow(int64_t high, bool widest) const;

  const DeltaOptions options_;
  const TableReader& reader_;
  TimeParser times_;
  v1::EpochUnit unit_ = v1::EPOCH_UNIT_UNSPECIFIED;
  disk::DeltaMemo memo_;
  size_t column_ = 0;
  std::vector<uint64_t> seeds_;  // For each column, from its name.
  uint64_t columns_ = 0;
  const Micros now_ = Now();

  std::optional<bool> is_time_;
  std::optional<int64_t> overlap_;  // As given.
  int64_t floor_ = INT64_MIN;
  std::optional<int64_t> high_;
  Counts loaded_;
  std::optional<disk::DeltaMemo> repeat_;
  Counts repeated_;
  std::vector<SeenRow> seen_;
  size_t prune_at_ = 1 << 16;
  uint64_t dropped_ = 0;
  std::string scratch_;
};

// The watermark of a memo, as text. Empty if it has none.
std::string WatermarkText(const disk::DeltaMemo& memo);

}  // namespace dimkey
