#include "storage/database.h"

#include <rocksdb/cache.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/listener.h>
#include <rocksdb/sst_file_writer.h>
#include <rocksdb/table.h>
#include <rocksdb/version.h>

#include <algorithm>
#include <atomic>
#include <future>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "storage/database_handles.h"
#include "storage/directory.h"
#include "storage/replica/replica.h"

namespace dimkey {
namespace {

// From about this size, building table files and ingesting them beats the log and the memtable.
constexpr size_t kIngestBytes = size_t{2} << 20;
constexpr size_t kBlockCacheBytes = size_t{64} << 20;
constexpr uint64_t kSpareDiskBytes = uint64_t{128} << 20;

rocksdb::Slice ToSlice(string_view bytes) { return {bytes.data(), bytes.size()}; }
string_view ToView(const rocksdb::Slice& slice) { return {slice.data(), slice.size()}; }

absl::Status DiskFull() { return absl::ResourceExhaustedError("the store's disk is full"); }

// Left to itself, RocksDB looks for free space every five seconds, and meanwhile cannot be resumed.
class ErrorListener : public rocksdb::EventListener {
 public:
  explicit ErrorListener(std::atomic<bool>& stopped) : stopped_(stopped) {}

  void OnBackgroundError(rocksdb::BackgroundErrorReason, rocksdb::Status*) override {
    stopped_ = true;
  }
  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason, rocksdb::Status,
                            bool* auto_recovery) override {
    *auto_recovery = false;
  }

 private:
  std::atomic<bool>& stopped_;
};

rocksdb::ColumnFamilyOptions FamilyOptions(Family family,
                                           const std::shared_ptr<rocksdb::Cache>& cache) {
  rocksdb::BlockBasedTableOptions table;
  table.block_cache = cache;
  // Distributions build RocksDB without the processor's CRC instruction.
  table.checksum = rocksdb::kXXH3;
  if (family == Family::kKeyed) table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  rocksdb::ColumnFamilyOptions options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.compression = rocksdb::kNoCompression;
  options.level_compaction_dynamic_level_bytes = true;
  // A command that opens the store replays this much at most.
  options.write_buffer_size = size_t{16} << 20;
  return options;
}

// Each command that only reads would leave one more.
void RemoveEmptyLogs(const std::filesystem::path& path) {
  std::error_code ignored;
  for (const auto& file : std::filesystem::directory_iterator(path, ignored)) {
    if (file.path().extension() == ".log" && file.file_size(ignored) == 0) {
      std::filesystem::remove(file.path(), ignored);
    }
  }
}

// Writes the table file `path`.
absl::Status WriteTable(const rocksdb::Options& options, const std::string& path,
                        const SortedEdits& edits) {
  // By default the writer evicts what it wrote, and the next reads would go to the disk.
  rocksdb::SstFileWriter writer(rocksdb::EnvOptions(options), options, nullptr,
                                /*invalidate_page_cache=*/false);
  RETURN_IF_ERROR(FromRocks(writer.Open(path)));
  RETURN_IF_ERROR(edits.generate([&](string_view key, std::optional<string_view> value) {
    return FromRocks(value ? writer.Put(ToSlice(key), ToSlice(*value))
                           : writer.Delete(ToSlice(key)));
  }));
  return FromRocks(writer.Finish());  // Syncs.
}

// The transaction's edits, with the small ones sorted into one more run for each family.
std::vector<SortedEdits> AllSorted(const Transaction& transaction) {
  std::vector<SortedEdits> runs = transaction.bulk;
  for (const Family family : {Family::kLog, Family::kKeyed}) {
    std::vector<const Edit*> own;
    for (const Edit& edit : transaction.edits) {
      if (edit.family == family) own.push_back(&edit);
    }
    if (own.empty()) continue;
    std::sort(own.begin(), own.end(), [](const Edit* a, const Edit* b) { return a->key < b->key; });
    runs.push_back({family, 0, [own](SortedEdits::Sink sink) {
                      for (const Edit* edit : own) RETURN_IF_ERROR(sink(edit->key, edit->value));
                      return absl::OkStatus();
                    }});
  }
  return runs;
}

}  // namespace

absl::Status Damaged(string_view what) {
  return absl::DataLossError(absl::StrCat("the store is damaged: ", what));
}

absl::Status ParseStored(string_view bytes, google::protobuf::MessageLite& message) {
  if (message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return absl::OkStatus();
  return Damaged(absl::StrCat("a ", message.GetTypeName(), " does not parse"));
}

absl::Status FromRocks(const rocksdb::Status& status) {
  if (status.ok()) return absl::OkStatus();
  if (status.IsCorruption() || status.IsPathNotFound()) return Damaged(status.ToString());
  if (status.IsNoSpace()) return DiskFull();
  return absl::InternalError("the store failed: " + status.ToString());
}

absl::Status Database::Handles::Flush() const {
  return FromRocks(db->Flush(rocksdb::FlushOptions(), families));
}

bool Database::Handles::HasUnflushedWrites() const {
  uint64_t entries = 0;
  db->GetAggregatedIntProperty(rocksdb::DB::Properties::kNumEntriesActiveMemTable, &entries);
  return entries > 0;
}

Database::Database(std::unique_ptr<Handles> handles, std::filesystem::path scratch)
    : handles_(std::move(handles)), scratch_(std::move(scratch)) {}

Database::~Database() {
  handles_.reset();
  std::error_code ignored;  // The next Open of the original removes what is left.
  if (is_clone_) std::filesystem::remove_all(scratch_.parent_path(), ignored);
}

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const std::filesystem::path& path,
                                                         rocksdb::Env* env) {
  auto handles = std::make_unique<Handles>();
  RETURN_IF_ERROR(MakePrivateDirectory(path));
  RETURN_IF_ERROR(handles->witness.Open(path));
  RemoveEmptyLogs(path);
  rocksdb::DBOptions options;
  if (env != nullptr) options.env = env;
  options.listeners.push_back(std::make_shared<ErrorListener>(handles->stopped));
  options.create_if_missing = true;
  options.create_missing_column_families = true;
  // The default mode opens a damaged log and drops what follows, which would rewind the key
  // counter. This one forgives only a last record that a crash left unfinished.
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  // A manifest names the first and last key of every file that it ever listed, and an erased key
  // must not stay there. So each change starts a new one.
  options.max_manifest_file_size = 1;
  options.max_total_wal_size = size_t{64} << 20;
  options.bytes_per_sync = size_t{4} << 20;  // A large file reaches the disk as it is written.
  options.avoid_flush_during_shutdown = true;
  options.allow_fallocate = false;
  options.max_file_opening_threads = 1;
  options.info_log_level = rocksdb::WARN_LEVEL;
  options.keep_log_file_num = 2;
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;

  const std::shared_ptr<rocksdb::Cache> cache = rocksdb::NewLRUCache(kBlockCacheBytes);
  const std::vector<rocksdb::ColumnFamilyDescriptor> families = {
      {rocksdb::kDefaultColumnFamilyName, FamilyOptions(Family::kLog, cache)},
      {"keyed", FamilyOptions(Family::kKeyed, cache)}};
#if ROCKSDB_MAJOR >= 10  // Later releases hand the database over only as a unique_ptr.
  RETURN_IF_ERROR(FromRocks(
      rocksdb::DB::Open(options, path.string(), families, &handles->families, &handles->db)));
#else
  rocksdb::DB* db = nullptr;
  RETURN_IF_ERROR(
      FromRocks(rocksdb::DB::Open(options, path.string(), families, &handles->families, &db)));
  handles->db.reset(db);
#endif
  RETURN_IF_ERROR(
      Within(path.string(), handles->witness.Check(handles->db->GetLatestSequenceNumber())));

  std::filesystem::path scratch = path / "scratch";
  std::error_code error;
  std::filesystem::remove_all(scratch, error);
  if (!error) std::filesystem::create_directory(scratch, error);
  if (error) return absl::ErrnoToStatus(error.value(), scratch.string());
  handles->spare_bytes =
      std::min<uint64_t>(kSpareDiskBytes, std::filesystem::space(path, error).capacity / 20);
  return std::unique_ptr<Database>(new Database(std::move(handles), std::move(scratch)));
}

absl::Status Database::Commit(const Transaction& transaction) {
  return replica_ != nullptr ? replica_->Commit(*this, transaction) : Apply(transaction);
}

absl::Status Database::Apply(const Transaction& transaction) {
  size_t bytes = 0;
  for (const SortedEdits& edits : transaction.bulk) bytes += edits.bytes;
  RETURN_IF_ERROR(PrepareToWrite(bytes));
  const bool ingest = bytes >= kIngestBytes && !transaction.through_log && !handles_->resumed;
  return ingest ? Ingest(transaction) : WriteToLog(transaction);
}

absl::Status Database::PrepareToWrite(size_t bytes) {
  rocksdb::DB& db = *handles_->db;
  uint64_t free_bytes = 0;
  RETURN_IF_ERROR(FromRocks(db.GetEnv()->GetFreeSpace(db.GetName(), &free_bytes)));
  if (free_bytes < handles_->spare_bytes + bytes) return DiskFull();
  if (!handles_->stopped) return absl::OkStatus();
  const std::unique_lock gate(handles_->gate);
  if (handles_->cannot_resume) {
    return absl::InternalError("the store's log could not be written; restart the server");
  }
  if (!handles_->stopped.exchange(false)) return absl::OkStatus();
  handles_->resumed = true;
  const rocksdb::Status resumed = db.Resume();
  if (!resumed.ok()) handles_->stopped = true;
  return FromRocks(resumed);
}

absl::Status Database::WriteToLog(const Transaction& transaction) {
  rocksdb::WriteBatch batch;
  const auto add = [&](Family family, string_view key, std::optional<string_view> value) {
    rocksdb::ColumnFamilyHandle* handle = (*handles_)[family];
    return FromRocks(value ? batch.Put(handle, ToSlice(key), ToSlice(*value))
                           : batch.Delete(handle, ToSlice(key)));
  };
  for (const SortedEdits& edits : transaction.bulk) {
    RETURN_IF_ERROR(edits.generate([&](string_view key, std::optional<string_view> value) {
      return add(edits.family, key, value);
    }));
  }
  for (const Edit& edit : transaction.edits)
    RETURN_IF_ERROR(add(edit.family, edit.key, edit.value));
  rocksdb::WriteOptions options;
  options.sync = true;  // Facts will cite these keys; forgetting one would let us issue it twice.
  const std::shared_lock gate(handles_->gate);
  rocksdb::DB& db = *handles_->db;
  // A log that has failed must be replaced, and resuming does that only if it has something to
  // flush. Otherwise RocksDB 7 aborts at the next write.
  if (!handles_->HasUnflushedWrites()) {
    rocksdb::WriteOptions unlogged;
    unlogged.disableWAL = true;
    RETURN_IF_ERROR(FromRocks(db.Delete(unlogged, kNoKey)));
  }
  const uint64_t sequence = db.GetLatestSequenceNumber() + batch.Count();
  if (const rocksdb::Status written = db.Write(options, &batch); !written.ok()) {
    if (!handles_->HasUnflushedWrites()) handles_->cannot_resume = true;
    return FromRocks(written);
  }
  handles_->witness.Record(sequence).IgnoreError();  // The commit stands all the same.
  return absl::OkStatus();
}

absl::Status Database::Ingest(const Transaction& transaction) {
  std::vector<rocksdb::IngestExternalFileArg> files(handles_->families.size());
  const absl::Cleanup remove_files = [&] {
    std::error_code ignored;  // RocksDB has moved them, unless it failed.
    for (const auto& family : files) {
      for (const std::string& path : family.external_files) std::filesystem::remove(path, ignored);
    }
  };
  const std::vector<SortedEdits> runs = AllSorted(transaction);
  const auto write_family = [&](Family family) {
    rocksdb::IngestExternalFileArg& own = files[static_cast<size_t>(family)];
    own.column_family = (*handles_)[family];
    own.options.move_files = true;
    // Hiding a new file from open snapshots makes RocksDB rewrite it later. Readers reach blocks
    // only through heads and the revision that they hold, so those need no hiding. But what a
    // replica fetches may also replace blocks.
    own.options.snapshot_consistency = family == Family::kKeyed || replica_ != nullptr;
#if ROCKSDB_MAJOR < 8  // Later releases never alter a file that they ingest.
    own.options.write_global_seqno = false;
#endif
    const rocksdb::Options options = handles_->db->GetOptions(own.column_family);
    for (const SortedEdits& run : runs) {
      if (run.family != family) continue;
      own.external_files.push_back(scratch_ / absl::StrCat(handles_->next_file++, ".sst"));
      RETURN_IF_ERROR(WriteTable(options, own.external_files.back(), run));
    }
    return absl::OkStatus();
  };
  std::future<absl::Status> log = std::async(std::launch::async, write_family, Family::kLog);
  absl::Status written = write_family(Family::kKeyed);
  written.Update(log.get());
  RETURN_IF_ERROR(written);

  std::erase_if(files, [](const auto& family) { return family.external_files.empty(); });
  RETURN_IF_ERROR(
      handles_->Flush());  // So that other writers wait only for what they add meanwhile.
  const std::unique_lock gate(handles_->gate);
  if (handles_->resumed) return absl::UnavailableError("the disk failed meanwhile; load again");
  RETURN_IF_ERROR(handles_->Flush());
  return FromRocks(
      handles_->db->IngestExternalFiles(files));  // Atomic across families, and synced.
}

Database::Reader Database::Latest() const { return {handles_.get(), nullptr}; }

Database::Reader Database::Snapshot() const {
  rocksdb::DB* db = handles_->db.get();
  return {handles_.get(),
          std::shared_ptr<const rocksdb::Snapshot>(
              db->GetSnapshot(), [db](const rocksdb::Snapshot* s) { db->ReleaseSnapshot(s); })};
}

absl::StatusOr<bool> Database::Reader::Get(Family family, string_view key,
                                           std::string& value) const {
  rocksdb::ReadOptions options;
  options.snapshot = static_cast<const rocksdb::Snapshot*>(snapshot_.get());
  options.fill_cache = family == Family::kKeyed;
  const rocksdb::Status status =
      handles_->db->Get(options, (*handles_)[family], ToSlice(key), &value);
  if (status.IsNotFound()) return false;
  RETURN_IF_ERROR(FromRocks(status));
  return true;
}

absl::StatusOr<bool> Database::Reader::Get(Family family, string_view key,
                                           google::protobuf::MessageLite& value) const {
  std::string bytes;
  ASSIGN_OR_RETURN(const bool found, Get(family, key, bytes));
  if (found) RETURN_IF_ERROR(ParseStored(bytes, value));
  return found;
}

absl::Status Database::Reader::GetMany(Family family, string_view prefix,
                                       std::span<const string_view> keys,
                                       absl::FunctionRef<void(size_t, string_view)> found) const {
  std::string joined;
  for (const string_view key : keys) absl::StrAppend(&joined, prefix, key);
  std::vector<rocksdb::Slice> slices;
  slices.reserve(keys.size());
  for (const char* next = joined.data(); const string_view key : keys) {
    next += slices.emplace_back(next, prefix.size() + key.size()).size();
  }
  std::vector<rocksdb::PinnableSlice> values(keys.size());
  std::vector<rocksdb::Status> statuses(keys.size());
  rocksdb::ReadOptions options;
  options.snapshot = static_cast<const rocksdb::Snapshot*>(snapshot_.get());
  handles_->db->MultiGet(options, (*handles_)[family], keys.size(), slices.data(), values.data(),
                         statuses.data());
  for (size_t i = 0; i < keys.size(); ++i) {
    if (statuses[i].IsNotFound()) continue;
    RETURN_IF_ERROR(FromRocks(statuses[i]));
    found(i, ToView(values[i]));
  }
  return absl::OkStatus();
}

absl::Status Database::Reader::Scan(Family family, string_view prefix, string_view from,
                                    Visitor visit) const {
  return Iterate(family, prefix, from, /*back=*/false, visit);
}

absl::Status Database::Reader::ScanBack(Family family, string_view prefix, string_view from,
                                        Visitor visit) const {
  return Iterate(family, prefix, from, /*back=*/true, visit);
}

absl::Status Database::Reader::Iterate(Family family, string_view prefix, string_view from,
                                       bool back, Visitor visit) const {
  rocksdb::ReadOptions options;
  options.snapshot = static_cast<const rocksdb::Snapshot*>(snapshot_.get());
  options.fill_cache = false;
  const std::unique_ptr<rocksdb::Iterator> it(
      handles_->db->NewIterator(options, (*handles_)[family]));
  const std::string start = absl::StrCat(prefix, from);
  for (back ? it->SeekForPrev(start) : it->Seek(start);
       it->Valid() && absl::StartsWith(ToView(it->key()), prefix); back ? it->Prev() : it->Next()) {
    ASSIGN_OR_RETURN(const bool more,
                     visit(ToView(it->key()).substr(prefix.size()), ToView(it->value())));
    if (!more) break;
  }
  return FromRocks(it->status());
}

}  // namespace dimkey
