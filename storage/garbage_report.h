// The garbage log as its readers get it: record by record, and grouped by value.
#pragma once

#include "absl/functional/function_ref.h"
#include "dimkey/v1/garbage.pb.h"
#include "storage/catalog.h"
#include "storage/garbage_log.h"

namespace dimkey {

// Sends the records that are on disk from `cursor`, or from the oldest, in at least one message.
// Returns the cursor after them. An empty `dimension` is all.
absl::StatusOr<uint64_t> ReadGarbage(
    const GarbageLog& log, std::optional<uint64_t> cursor, const std::string& dimension,
    absl::FunctionRef<absl::Status(v1::ReadGarbageResponse&)> send);

// Sends at least one message. Memory is bounded, however many values there are.
absl::Status ReportGarbage(const Catalog& catalog, GarbageLog& log,
                           const v1::ReportGarbageRequest& request,
                           absl::FunctionRef<absl::Status(v1::ReportGarbageResponse&)> send);

}  // namespace dimkey
