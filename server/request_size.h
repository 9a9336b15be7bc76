// An empty string is two bytes on the wire and some fifty in memory, so a request is measured
// before it is parsed.
#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/zero_copy_stream.h>

#include "core/base.h"

namespace dimkey {

// About how many bytes a message of `type` takes once parsed. Allocates next to nothing.
// INVALID_ARGUMENT as soon as a list is past its limit or the size is past `limit`, or if the
// bytes are no message.
absl::StatusOr<size_t> MeasureRequest(google::protobuf::io::ZeroCopyInputStream& bytes,
                                      const google::protobuf::Descriptor& type, size_t limit);

}  // namespace dimkey
