// The garbage log as its followers get it: record by record.
#pragma once

#include "absl/functional/function_ref.h"
#include "core/display.h"
#include "core/limits.h"
#include "dimkey/v1/garbage.pb.h"
#include "storage/garbage_log.h"

namespace dimkey {

// Sends the records that are on disk from `cursor`, or from the oldest, in at least one message.
// Returns the cursor after them. Of `request`, only the dimension and the fact count.
absl::StatusOr<uint64_t> ReadGarbage(
    const GarbageLog& log, std::optional<uint64_t> cursor, const v1::ReadGarbageRequest& request,
    absl::FunctionRef<absl::Status(v1::ReadGarbageResponse&)> send);

// For a record or a group.
template <typename Message>
void SetGarbageValue(std::span<const string_view> parts, Message& out) {
  out.set_value(ValidText(JoinKey(parts).substr(0, 2 * kMaxKeyBytes)));
  for (const string_view part : parts) out.add_raw_value(std::string(part));
}

}  // namespace dimkey
