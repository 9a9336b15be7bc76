// The totals that a garbage report is about: the stored ones, or those of the records that its
// filters pick.
#pragma once

#include <memory>
#include <optional>

#include "dimkey/v1/garbage.pb.h"
#include "storage/garbage_log.h"
#include "storage/garbage_totals.h"

namespace dimkey {

// Memory is bounded, however many values there are. For one thread.
class GarbageSelection {
 public:
  // Gets a key as TotalKey reads it. Returns whether to go on.
  using Visitor = absl::FunctionRef<absl::StatusOr<bool>(string_view, const disk::GarbageTotal&)>;

  static absl::StatusOr<std::unique_ptr<GarbageSelection>> Make(
      GarbageLog& log, const v1::ReportGarbageRequest& request);
  ~GarbageSelection();

  // In the order of keys. Each call gives the same.
  absl::Status Scan(Visitor visit);

  bool is_filtered() const { return filtered_; }
  // The garbage database as the totals have it.
  const Database::Reader& reader() const { return reader_; }

 private:
  GarbageSelection(Database::Reader reader, std::string prefix)
      : reader_(std::move(reader)), prefix_(std::move(prefix)) {}

  absl::Status Sum(const GarbageLog& log, const v1::ReportGarbageRequest& request);
  absl::Status Spill(const GarbageLog& log);

  Database::Reader reader_;
  std::string prefix_;  // Of the keys that are wanted.
  bool filtered_ = false;
  std::unique_ptr<TotalsBuilder> totals_;
  // Takes what is too much for totals_.
  std::filesystem::path spill_path_;
  std::unique_ptr<Database> spill_;
};

}  // namespace dimkey
