// Erasing personal data.
#pragma once

#include "dimkey/v1/admin.pb.h"
#include "storage/store.h"

namespace dimkey {

// As proto/dimkey/v1/service.proto says. Reads and rewrites the dimension and the garbage log once,
// however many keys there are. Lookups go on; the dimension's loads wait for the reading.
absl::Status Erase(Store& store, const v1::EraseRequest& request, v1::EraseResponse& response);

}  // namespace dimkey
