#include "storage/garbage_selection.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "core/garbage_filter.h"
#include "core/random.h"
#include "storage/format.h"

namespace dimkey {

absl::StatusOr<std::unique_ptr<GarbageSelection>> GarbageSelection::Make(
    GarbageLog& log, const v1::ReportGarbageRequest& request) {
  ASSIGN_OR_RETURN(Database::Reader reader, log.Totals());
  std::unique_ptr<GarbageSelection> selection(new GarbageSelection(
      std::move(reader),
      request.dimension().empty() ? keys::kTotals : keys::Totals(request.dimension())));
  selection->filtered_ = !request.source().empty() || !request.load_id().empty() ||
                         request.has_since() || request.has_until();
  if (selection->filtered_) RETURN_IF_ERROR(selection->Sum(log, request));
  return selection;
}

GarbageSelection::~GarbageSelection() {
  spill_.reset();
  std::error_code ignored;  // Opening the store empties the scratch directory.
  if (!spill_path_.empty()) std::filesystem::remove_all(spill_path_, ignored);
}

absl::Status GarbageSelection::Sum(const GarbageLog& log, const v1::ReportGarbageRequest& request) {
  totals_ = std::make_unique<TotalsBuilder>();
  RETURN_IF_ERROR(log.Read(
      std::nullopt, [&](uint64_t first, const disk::GarbageEntry& entry) -> absl::StatusOr<bool> {
        if (!Picks(request, entry.load_id(), entry.source(), entry.logged_at())) return true;
        RETURN_IF_ERROR(totals_->Add(entry));
        ASSIGN_OR_RETURN(const std::vector<uint32_t> corrected,
                         Corrections::Marked(reader_, first, RecordsIn(entry)));
        RETURN_IF_ERROR(totals_->Correct(entry, corrected));
        if (totals_->full()) RETURN_IF_ERROR(Spill(log));
        return true;
      }));
  return spill_ ? Spill(log) : absl::OkStatus();
}

absl::Status GarbageSelection::Spill(const GarbageLog& log) {
  if (!spill_) {
    spill_path_ = log.database().scratch_directory() / absl::StrCat("report-", RandomSeed());
    ASSIGN_OR_RETURN(spill_, Database::Open(spill_path_));
  }
  Transaction transaction;
  RETURN_IF_ERROR(totals_->AddTo(spill_->Latest(), transaction));
  RETURN_IF_ERROR(spill_->Commit(transaction));
  totals_ = std::make_unique<TotalsBuilder>();
  return absl::OkStatus();
}

absl::Status GarbageSelection::Scan(Visitor visit) {
  constexpr size_t kTag = sizeof keys::kTotals - 1;
  if (filtered_ && !spill_) {
    bool more = true;
    return totals_->ForEach([&](string_view key, const disk::GarbageTotal& total) {
      if (!more || !absl::StartsWith(key, prefix_)) return absl::OkStatus();
      ASSIGN_OR_RETURN(more, visit(key.substr(kTag), total));
      return absl::OkStatus();
    });
  }
  disk::GarbageTotal total;
  std::string key = prefix_.substr(kTag);
  return (spill_ ? spill_->Latest() : reader_)
      .Scan(Family::kKeyed, prefix_, "",
            [&](string_view rest, string_view bytes) -> absl::StatusOr<bool> {
              key.resize(prefix_.size() - kTag);
              Append(key, rest);
              RETURN_IF_ERROR(ParseStored(bytes, total));
              return visit(key, total);
            });
}

}  // namespace dimkey
