// A data directory: the schema, its dimensions and the garbage log.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <vector>

#include "dimkey/v1/service.pb.h"
#include "storage/catalog.h"
#include "storage/database.h"
#include "storage/dimension.h"
#include "storage/garbage_log.h"
#include "storage/options.h"
#include "storage/watermarks.h"

namespace dimkey {

// Thread-safe.
class Store {
 public:
  // UNAVAILABLE if another process has the directory open.
  static absl::StatusOr<std::unique_ptr<Store>> Open(const StoreOptions& options);
  ~Store();

  const std::string& id() const { return id_; }
  // Its dimensions live as long as the store.
  std::shared_ptr<const Catalog> catalog() const;
  GarbageLog& garbage() { return *garbage_; }

  // All or nothing. Returns one line for each difference.
  absl::StatusOr<std::vector<std::string>> ApplySchema(const v1::ApplySchemaRequest& request);

  absl::StatusOr<v1::LoadReport> CommitFactLoad(const v1::CommitFactLoadRequest& request);
  // `target` is a dimension or a fact.
  absl::StatusOr<LoadHistory> LoadsOf(const std::string& target) const;
  absl::Status PutMemo(const v1::PutMemoRequest& request);
  absl::Status ListWatermarks(Watermarks& out) const;
  v1::GetStatusResponse Status() const;

 private:
  Store() = default;

  absl::Status LockDirectory(const StoreOptions& options);
  absl::Status CheckFormat();
  absl::Status SetCatalog(disk::Catalog stored);

  int lock_file_ = -1;
  std::string id_;
  std::unique_ptr<Database> database_;
  std::unique_ptr<GarbageLog> garbage_;
  IndexBudget budget_;

  std::mutex schema_writer_;
  std::vector<std::unique_ptr<Dimension>> dimensions_;  // By id, less one. Under schema_writer_.
  std::mutex fact_writer_;
  mutable std::mutex catalog_mutex_;
  std::shared_ptr<const Catalog> catalog_;
};

}  // namespace dimkey
