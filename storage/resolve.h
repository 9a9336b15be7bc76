// A lookup from request to reply: probing, making members, and logging misses.
#pragma once

#include "dimkey/v1/lookup.pb.h"
#include "storage/catalog.h"
#include "storage/garbage_log.h"

namespace dimkey {

// Each returns whether the request counts as new work: it is no dry run, and no known retry.
absl::StatusOr<bool> Lookup(const Catalog& catalog, GarbageLog& garbage,
                            const v1::LookupRequest& request, v1::LookupResponse& response);
absl::StatusOr<bool> Resolve(const Catalog& catalog, GarbageLog& garbage,
                             const v1::ResolveRequest& request, v1::ResolveResponse& response);

}  // namespace dimkey
