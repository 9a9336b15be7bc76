#include "storage/block_writer.h"

namespace dimkey {

std::vector<string_view> BlockWriter::Chunk::BlocksAt(const char* copy) const {
  std::vector<string_view> blocks;
  for (size_t i = 1; i < starts.size(); ++i)
    blocks.emplace_back(copy + starts[i - 1], starts[i] - starts[i - 1]);
  return blocks;
}

SortedEdits BlockWriter::EditsOf(std::span<const string_view> blocks, uint64_t first) const {
  size_t bytes = 0;
  for (const string_view block : blocks) bytes += block.size();
  return {Family::kLog, bytes, [this, blocks, first](SortedEdits::Sink sink) {
            for (uint64_t number = first; const string_view block : blocks)
              RETURN_IF_ERROR(sink(prefix_ + keys::Number(number++), block));
            return absl::OkStatus();
          }};
}

absl::Status BlockWriter::Add(const Record& record) {
  encoder_.Encode(record, chunk_.bytes);
  if (chunk_.bytes.size() - chunk_.starts.back() < kBlockBytes) return absl::OkStatus();
  CloseBlock();
  const size_t full = ahead_ ? Database::kIngestBytes : Spool::kChunkBytes;
  return chunk_.bytes.size() < full ? absl::OkStatus() : PassOn(false);
}

void BlockWriter::CloseBlock() {
  chunk_.starts.push_back(chunk_.bytes.size());
  ++next_;
}

absl::Status BlockWriter::PassOn(bool last) {
  if (!table_ && ahead_ && !last) {
    ASSIGN_OR_RETURN(table_, TableFile::Create(database_, Family::kLog));
  }
  if (table_) {
    if (written_.valid()) RETURN_IF_ERROR(written_.get());
    std::swap(chunk_, writing_);
    written_ = std::async(std::launch::async, [this, end = next_] {
      const std::vector<string_view> blocks = writing_.BlocksAt(writing_.bytes.data());
      return table_->Add(EditsOf(blocks, end - blocks.size()));
    });
  } else {
    ASSIGN_OR_RETURN(const string_view kept, spool_.Keep(chunk_.bytes));
    std::ranges::copy(chunk_.BlocksAt(kept.data()), std::back_inserter(spooled_));
  }
  chunk_.bytes.clear();
  chunk_.starts = {0};
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> BlockWriter::Finish() {
  if (chunk_.bytes.size() > chunk_.starts.back()) CloseBlock();
  RETURN_IF_ERROR(PassOn(true));
  if (written_.valid()) RETURN_IF_ERROR(written_.get());
  return next_;
}

void BlockWriter::AddTo(Transaction& transaction) const {
  if (table_) {
    transaction.tables.push_back(table_.get());
  } else if (!spooled_.empty()) {
    transaction.bulk.push_back(EditsOf(spooled_, first_));
  }
}

}  // namespace dimkey
