#include "storage/replica/chunks.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>

#include "core/hash.h"

namespace dimkey {
namespace {

constexpr size_t kChunkBytes = size_t{1} << 20;

absl::Status BadChunk() {
  return absl::DataLossError("a row of the store in PostgreSQL is damaged");
}

// A place in a run.
struct RunCursor {
  // Returns false at the end. A run has passed its checksum, so its sizes are true.
  bool Next() {
    if (rest.empty()) return false;
    const size_t key_size = TakeSize();
    const size_t value_size = TakeSize();
    key = Take(key_size);
    value = value_size == 0 ? std::nullopt : std::optional(Take(value_size - 1));
    return true;
  }
  size_t TakeSize() {
    size_t size = 0;
    for (int shift = 0;; shift += 7) {
      const auto byte = static_cast<uint8_t>(Take(1)[0]);
      size |= size_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return size;
    }
  }
  string_view Take(size_t size) {
    const string_view taken = rest.substr(0, size);
    rest.remove_prefix(taken.size());
    return taken;
  }

  string_view rest;
  size_t order;
  string_view key{};
  std::optional<string_view> value{};
};

absl::Status MergeRuns(const std::string& prefix, const std::vector<string_view>& runs,
                       SortedEdits::Sink sink) {
  std::vector<RunCursor> heap;
  for (const string_view run : runs) {
    if (RunCursor cursor{run, heap.size()}; cursor.Next()) heap.push_back(cursor);
  }
  const auto after = [](const RunCursor& a, const RunCursor& b) {
    const int order = a.key.compare(b.key);
    return order != 0 ? order > 0 : a.order < b.order;
  };
  std::make_heap(heap.begin(), heap.end(), after);
  std::string key = prefix;
  std::optional<string_view> last;
  while (!heap.empty()) {
    std::pop_heap(heap.begin(), heap.end(), after);
    RunCursor& first = heap.back();
    bool more = true;
    // The runs of one large commit follow each other, so most edits need no turn in the heap.
    do {
      if (last != first.key) {
        key.resize(prefix.size());
        Append(key, first.key);
        RETURN_IF_ERROR(sink(key, first.value));
        last = first.key;
      }
      more = first.Next();
    } while (more && (heap.size() == 1 || after(heap.front(), first)));
    if (more) {
      std::push_heap(heap.begin(), heap.end(), after);
    } else {
      heap.pop_back();
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Packer::Add(const KeyRange& range, string_view key, std::optional<string_view> value) {
  if (chunk_.size() >= kChunkBytes) RETURN_IF_ERROR(full_(Finish()));
  key.remove_prefix(range.prefix.size());
  if (run_start_ == 0 || range.family != range_.family || range.prefix != range_.prefix ||
      key <= last_key_) {
    CloseRun();
    range_ = range;
    chunk_ += static_cast<char>(range.family);
    chunk_ += static_cast<char>(range.prefix.size());
    absl::StrAppend(&chunk_, range.prefix, BytesOf(uint32_t{0}));
    run_start_ = chunk_.size();
  }
  last_key_.assign(key.data(), key.size());
  using google::protobuf::io::CodedOutputStream;
  uint8_t sizes[20];
  uint8_t* end = CodedOutputStream::WriteVarint64ToArray(key.size(), sizes);
  end = CodedOutputStream::WriteVarint64ToArray(value ? value->size() + 1 : 0, end);
  chunk_.append(reinterpret_cast<const char*>(sizes), end - sizes);
  Append(chunk_, key);
  if (value) Append(chunk_, *value);
  return absl::OkStatus();
}

absl::Status Packer::AddStream(const Database::Reader& reader, StreamId stream, bool as_deletions) {
  for (const KeyRange& range : RangesOf(stream)) {
    std::string key = range.prefix;
    RETURN_IF_ERROR(reader.Scan(
        range.family, range.prefix, "",
        [&](string_view rest, string_view value) -> absl::StatusOr<bool> {
          key.resize(range.prefix.size());
          Append(key, rest);
          RETURN_IF_ERROR(Add(range, key, as_deletions ? std::nullopt : std::optional(value)));
          return true;
        }));
  }
  return absl::OkStatus();
}

void Packer::CloseRun() {
  if (run_start_ == 0) return;
  const auto size = static_cast<uint32_t>(chunk_.size() - run_start_);
  std::memcpy(&chunk_[run_start_ - sizeof size], &size, sizeof size);
  run_start_ = 0;
}

std::string Packer::Finish() {
  CloseRun();
  Append(chunk_, BytesOf(Hash64(chunk_, 0)));
  return std::exchange(chunk_, {});
}

absl::Status Unpacker::Add(string_view chunk) {
  if (chunk.size() < sizeof(uint64_t)) return BadChunk();
  const string_view runs = chunk.substr(0, chunk.size() - sizeof(uint64_t));
  if (Hash64(runs, 0) != LoadAs<uint64_t>(chunk.data() + runs.size())) return BadChunk();
  Append(pending_, runs);
  return pending_.size() < Spool::kChunkBytes ? absl::OkStatus() : KeepPending();
}

absl::Status Unpacker::KeepPending() {
  ASSIGN_OR_RETURN(string_view rest, spool_.Keep(pending_));
  while (!rest.empty()) {
    const size_t prefix = static_cast<uint8_t>(rest[1]);
    const string_view edits = rest.substr(6 + prefix, LoadAs<uint32_t>(&rest[2 + prefix]));
    Runs& runs = ranges_[{static_cast<Family>(rest[0]), std::string(rest.substr(2, prefix))}];
    runs.edits.push_back(edits);
    runs.bytes += edits.size();
    rest.remove_prefix(6 + prefix + edits.size());
  }
  return absl::OkStatus();
}

absl::StatusOr<Transaction> Unpacker::Finish() {
  RETURN_IF_ERROR(KeepPending());
  Transaction transaction;
  for (const auto& range : ranges_) {
    transaction.bulk.push_back(
        {range.first.first, range.second.bytes, [&range](SortedEdits::Sink sink) {
           return MergeRuns(range.first.second, range.second.edits, sink);
         }});
  }
  return transaction;
}

}  // namespace dimkey
