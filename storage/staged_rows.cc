#include "storage/staged_rows.h"

#include <algorithm>
#include <bit>

#include "storage/key_index.h"

namespace dimkey {
namespace {

// The row follows it, and then the key, unless the row starts with that.
struct StagedHeader {
  uint64_t number;
  Micros time;
  int64_t sequence;
  Micros until;
  uint32_t row_size;
  uint16_t key_size;
  uint8_t kind;
  bool key_in_row;
};

}  // namespace

void StagedRows::Encode(const Staged& row, std::string& out) {
  const bool key_in_row = SameBytes(absl::ClippedSubstr(row.row, 1, row.key.size()), row.key);
  Append(out, BytesOf(StagedHeader{row.number, row.time, row.sequence, row.until,
                                   static_cast<uint32_t>(row.row.size()),
                                   static_cast<uint16_t>(row.key.size()), row.kind, key_in_row}));
  Append(out, row.row);
  if (!key_in_row) Append(out, row.key);
}

StagedRows::Staged StagedRows::operator[](uint32_t index) const {
  const auto header = LoadAs<StagedHeader>(rows_[index]);
  const char* row = rows_[index] + sizeof header;
  return {header.number,
          header.time,
          header.sequence,
          header.until,
          static_cast<Observation::Kind>(header.kind),
          {row + (header.key_in_row ? 1 : header.row_size), header.key_size},
          {row, header.row_size}};
}

absl::Status StagedRows::Add(const Staged& row) {
  if (size() + 1 >= kNone) return Invalid("a load has too many rows");
  chunk_offsets_.push_back(chunk_.size());
  Encode(row, chunk_);
  if (chunk_.size() < Spool::kChunkBytes) return absl::OkStatus();
  return Seal();
}

absl::Status StagedRows::Seal() {
  ASSIGN_OR_RETURN(const string_view kept, spool_.Keep(chunk_));
  for (const uint32_t offset : chunk_offsets_) rows_.push_back(kept.data() + offset);
  chunk_offsets_.clear();
  chunk_ends_.resize(spool_.chunks(), size());
  return absl::OkStatus();
}

void StagedRows::ReleaseBefore(uint32_t index) {
  spool_.Release(std::upper_bound(chunk_ends_.begin(), chunk_ends_.end(), index) -
                 chunk_ends_.begin());
}

void StagedRows::Replace(uint32_t index, const Staged& row) {
  std::string bytes;
  Encode(row, bytes);
  rows_[index] = replacements_.Copy(bytes).data();
}

size_t StagedRows::Locate(string_view key, uint64_t hash) const {
  const size_t mask = slots_.size() - 1;
  for (size_t at = hash & mask;; at = (at + 1) & mask) {
    const uint64_t slot = slots_[at];
    if (slot == 0) return at;
    if ((slot ^ hash) >> 32 == 0 && (*this)[static_cast<uint32_t>(slot) - 1].key == key) return at;
  }
}

void StagedRows::Group() {
  seed_ = RandomSeed();
  slots_.assign(std::bit_ceil(rows_.size() + rows_.size() / 2 + 2), 0);
  first_.resize(size());
  next_.assign(size(), kNone);
  constexpr uint32_t kBatch = 64;
  uint64_t hashes[kBatch];
  for (uint64_t start = 0; start < size(); start += kBatch) {
    const auto end = static_cast<uint32_t>(std::min<uint64_t>(start + kBatch, size()));
    for (uint32_t i = start; i < end; ++i) {
      hashes[i - start] = Hash64((*this)[i].key, seed_);
      __builtin_prefetch(&slots_[hashes[i - start] & (slots_.size() - 1)]);
    }
    for (uint32_t i = start; i < end; ++i) {
      uint64_t& slot = slots_[Locate((*this)[i].key, hashes[i - start])];
      const uint32_t latest = static_cast<uint32_t>(slot) - 1;
      first_[i] = slot == 0 ? i : first_[latest];
      if (slot != 0) next_[latest] = i;
      has_groups_ |= slot != 0;
      slot = (hashes[i - start] >> 32 << 32) | (i + 1);
    }
  }
}

bool StagedRows::Contains(string_view key) const {
  return slots_[Locate(key, Hash64(key, seed_))] != 0;
}

}  // namespace dimkey
