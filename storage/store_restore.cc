// The part of Store that keeps a restored store from issuing a key that the lost one had issued.
#include <deque>
#include <fstream>

#include "core/sync_directory.h"
#include "storage/loads.h"
#include "storage/store.h"

namespace dimkey {
namespace {

// Leaves room to count on.
constexpr SurrogateKey kMaxResumedKey = SurrogateKey{1} << 62;

// One commit that changes the state of several dimensions, and none of their members.
class StateChanges {
 public:
  StateChanges(Database& database, v1::LoadKind kind, const v1::LoadInfo& load)
      : database_(database), kind_(kind), load_(load) {}

  absl::StatusOr<disk::DimensionState*> Add(Dimension& dimension) {
    ASSIGN_OR_RETURN(Dimension::Writer taken, dimension.Write(0));
    Dimension::Writer& writer = writers_.emplace_back(std::move(taken));
    ChangeSet& changes = change_sets_.emplace_back(writer.view, database_, kind_, load_);
    pairs_.emplace_back(&writer, &changes);
    return &changes.state();
  }

  absl::Status Commit(Transaction transaction) {
    for (ChangeSet& changes : change_sets_) RETURN_IF_ERROR(changes.Finish());
    if (!pairs_.empty()) return Dimension::Commit(pairs_, std::move(transaction));
    return transaction.edits.empty() ? absl::OkStatus() : database_.Commit(transaction);
  }

 private:
  Database& database_;
  const v1::LoadKind kind_;
  const v1::LoadInfo& load_;
  std::deque<Dimension::Writer> writers_;
  std::deque<ChangeSet> change_sets_;
  std::vector<std::pair<Dimension::Writer*, const ChangeSet*>> pairs_;
};

}  // namespace

absl::Status Store::Recreate(const StoreOptions& options, const v1::LoadInfo& load,
                             absl::FunctionRef<absl::Status()> fill) {
  const std::filesystem::path& directory = options.directory;
  const std::string name = Printable(directory.string());
  Store store;
  RETURN_IF_ERROR(store.LockDirectory(options));
  std::error_code error;
  if (!std::filesystem::exists(directory / kRestoring, error)) {
    for (const char* part : kParts) {
      if (std::filesystem::exists(directory / part, error) || error) {
        return Refused(name, " has a store already; move it away, or give another --data");
      }
    }
    if (!std::ofstream(directory / kRestoring)) return absl::ErrnoToStatus(errno, name);
    RETURN_IF_ERROR(SyncDirectory(directory));
  }
  for (const char* part : kParts) {
    std::filesystem::remove_all(directory / part, error);
    if (error) return absl::ErrnoToStatus(error.value(), name);
    RETURN_IF_ERROR(MakePrivateDirectory(directory / part));
  }
  RETURN_IF_ERROR(fill());
  RETURN_IF_ERROR(store.OpenDatabase(options));
  // The backup may be a replica's.
  RETURN_IF_ERROR(store.database_->Apply({{{Family::kLog, keys::kCacheOf, std::nullopt}}, {}}));
  RETURN_IF_ERROR(store.LoadSingle(options));
  RETURN_IF_ERROR(store.HoldKeys(load, NewStoreId()));
  std::filesystem::remove(directory / kRestoring, error);
  return error ? absl::ErrnoToStatus(error.value(), name) : SyncDirectory(directory);
}

absl::Status Store::HoldKeys(const v1::LoadInfo& load, const std::string& new_id) {
  ASSIGN_OR_RETURN(const WriteLock lock,
                   WriteLock::Take(*database_, kCatalogStream, schema_writer_));
  StateChanges changes(*database_, v1::LOAD_KIND_RESTORE, load);
  for (const std::unique_ptr<Dimension>& dimension : dimensions_) {
    if (dimension->state()->spec->calendar) continue;
    ASSIGN_OR_RETURN(disk::DimensionState* const state, changes.Add(*dimension));
    state->set_keys_held(true);
  }
  return changes.Commit({{{Family::kLog, keys::kIdentity, new_id},
                          {Family::kLog, keys::kOrigin, origin_},
                          {Family::kLog, keys::kVersion, absl::StrCat(kFormatVersion)}},
                         {}});
}

absl::Status Store::ResumeKeys(const v1::ResumeKeysRequest& request,
                               v1::ResumeKeysResponse& response) {
  RETURN_IF_ERROR(CheckLoadInfo(request.load()));
  const auto in_range = [](int64_t number) { return number >= 0 && number <= kMaxResumedKey; };
  ASSIGN_OR_RETURN(const WriteLock lock,
                   WriteLock::Take(*database_, kCatalogStream, schema_writer_));
  const std::shared_ptr<const Catalog> current = catalog();
  absl::flat_hash_map<const Dimension*, SurrogateKey> highest;
  for (const v1::DimensionKey& given : request.highest()) {
    ASSIGN_OR_RETURN(const Dimension* const dimension, current->FindDimension(given.dimension()));
    if (dimension->state()->spec->calendar) return Invalid(given.dimension(), " is a calendar");
    if (!in_range(given.key())) return Invalid("a highest key is from 0 to 2^62");
    highest[dimension] = std::max(highest[dimension], given.key());
  }
  if (!in_range(request.gap())) return Invalid("a gap is from 0 to 2^62");

  v1::LoadInfo load = request.load();
  load.clear_id();  // A second call moves no counter, so it needs none.
  StateChanges changes(*database_, v1::LOAD_KIND_RESUME, load);
  for (const v1::Dimension& declared : current->schema().dimensions()) {
    Dimension& dimension = *current->dimensions.at(declared.name());
    const auto given = highest.find(&dimension);
    if (given == highest.end()) {
      if (!dimension.state()->stored.keys_held()) continue;
      if (!request.has_gap()) {
        response.add_held(declared.name());
        continue;
      }
    }
    ASSIGN_OR_RETURN(disk::DimensionState* const added, changes.Add(dimension));
    disk::DimensionState& state = *added;
    if (given == highest.end() && state.highest_key() > kMaxResumedKey - request.gap()) {
      return Invalid("the gap takes the keys of ", declared.name(), " past 2^62");
    }
    state.set_highest_key(given == highest.end() ? state.highest_key() + request.gap()
                                                 : std::max(state.highest_key(), given->second));
    state.set_skipped_to(state.highest_key());
    state.set_keys_held(false);
    v1::DimensionKey& next = *response.add_next_keys();
    next.set_dimension(declared.name());
    next.set_key(state.highest_key() + 1);
  }
  return changes.Commit({});
}

}  // namespace dimkey
