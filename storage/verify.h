#pragma once

#include "dimkey/v1/service.pb.h"
#include "storage/view.h"

namespace dimkey {

// Reads every member and checks that its versions do not overlap and follow from its observations,
// that no surrogate key is there twice, and that heads agree with records.
absl::StatusOr<v1::VerifyResponse> Verify(View& view);

}  // namespace dimkey
