// What a load does with each column of its input.
#pragma once

#include "core/base.h"
#include "dimkey/v1/service.pb.h"

namespace dimkey {

// Fills in `column_uses`, by the schema that `response` already has.
absl::Status FindColumnUses(const v1::GetSchemaRequest& request, v1::GetSchemaResponse& response);

}  // namespace dimkey
