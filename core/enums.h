#pragma once

#include <google/protobuf/message.h>

#include "core/base.h"

namespace dimkey {

// Fails if `message`, or one inside it, has an enum value that this build does not know. Protobuf
// lets those through, and to treat one as the default would be to guess.
absl::Status CheckEnums(const google::protobuf::Message& message);

}  // namespace dimkey
