#include "storage/backup_series.h"

#include <rocksdb/utilities/backup_engine.h>

#include "core/cores.h"
#include "storage/database_handles.h"

namespace dimkey {
namespace {

absl::Status FromBackup(const rocksdb::Status& status) {
  if (status.ok()) return absl::OkStatus();
  if (status.IsCorruption() || status.IsNotFound() || status.IsPathNotFound()) {
    return absl::DataLossError("the backup is damaged: " + status.ToString());
  }
  if (status.IsNoSpace()) return absl::ResourceExhaustedError(status.ToString());
  return absl::InternalError(status.ToString());
}

template <typename Engine>
absl::StatusOr<std::unique_ptr<Engine>> OpenEngine(const std::filesystem::path& directory) {
  Engine* engine = nullptr;
  rocksdb::BackupEngineOptions options(directory.string());
  // Files are copied side by side, since their checksums take a core each.
  options.max_background_operations = static_cast<int>(UsableCores() / 2 + 1);
  RETURN_IF_ERROR(FromBackup(Engine::Open(options, rocksdb::Env::Default(), &engine)));
  return std::unique_ptr<Engine>(engine);
}

std::vector<BackupSeries::Entry> EntriesOf(const rocksdb::BackupEngineReadOnlyBase& engine) {
  std::vector<rocksdb::BackupInfo> all;
  engine.GetBackupInfo(&all);
  std::vector<BackupSeries::Entry> entries;
  entries.reserve(all.size());
  for (const rocksdb::BackupInfo& info : all) {
    entries.push_back({info.backup_id, info.timestamp, info.size, info.app_metadata});
  }
  return entries;
}

}  // namespace

absl::StatusOr<BackupSeries> BackupSeries::Open(const std::filesystem::path& directory) {
  BackupSeries series;
  ASSIGN_OR_RETURN(series.engine_, OpenEngine<rocksdb::BackupEngine>(directory));
  return series;
}

std::vector<BackupSeries::Entry> BackupSeries::List() const { return EntriesOf(*engine_); }

absl::StatusOr<BackupSeries::Entry> BackupSeries::Add(Database& database,
                                                      const std::string& label) {
  const std::shared_ptr<Rocks> rocks = database.handles_->Current();
  rocksdb::DB& db = rocks->db();
  RETURN_IF_ERROR(FromRocks(db.PauseBackgroundWork()));
  // A copy's checksum is taken as it is made, and would vouch for damage as well.
  RETURN_IF_ERROR(FromRocks(db.VerifyChecksum()));
  rocksdb::BackupID id = 0;
  RETURN_IF_ERROR(FromBackup(
      engine_->CreateNewBackupWithMetadata(rocksdb::CreateBackupOptions(), &db, label, &id)));
  const absl::Status verified =
      FromBackup(engine_->VerifyBackup(id, /*verify_with_checksum=*/true));
  if (verified.ok()) return List().back();
  Remove(id).IgnoreError();
  return Within("back up to a new directory", verified);
}

absl::Status BackupSeries::Remove(uint32_t id) { return FromBackup(engine_->DeleteBackup(id)); }

absl::StatusOr<std::vector<BackupSeries::Entry>> BackupSeries::List(
    const std::filesystem::path& directory) {
  ASSIGN_OR_RETURN(const auto engine, OpenEngine<rocksdb::BackupEngineReadOnly>(directory));
  std::vector<Entry> entries = EntriesOf(*engine);
  // Passing over these would restore an older backup without a word.
  std::vector<rocksdb::BackupID> damaged;
  engine->GetCorruptedBackups(&damaged);
  for (const rocksdb::BackupID id : damaged) entries.push_back({id, 0, 0, ""});
  std::sort(entries.begin(), entries.end(),
            [](const auto& a, const auto& b) { return a.id < b.id; });
  return entries;
}

absl::Status BackupSeries::Restore(const std::filesystem::path& directory, uint32_t id,
                                   const std::filesystem::path& database) {
  ASSIGN_OR_RETURN(const auto engine, OpenEngine<rocksdb::BackupEngineReadOnly>(directory));
  return FromBackup(engine->RestoreDBFromBackup(rocksdb::RestoreOptions(), id, database.string(),
                                                database.string()));
}

}  // namespace dimkey
