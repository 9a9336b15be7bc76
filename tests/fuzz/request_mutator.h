// The request fuzzer's inputs, and mutations of them that often stay well-formed.
#pragma once

#include <google/protobuf/message.h>

#include <memory>
#include <vector>

#include "core/base.h"

namespace dimkey {

// One call. As an input, it is a byte that picks one of the service's methods, and then the
// messages' bytes with |--| between them.
struct FuzzedCall {
  // REQUIRES: `input` is not empty.
  static FuzzedCall Decode(string_view input);
  std::string Encode() const;

  // Null if `bytes` are not a request of this method.
  std::unique_ptr<google::protobuf::Message> Parse(const std::string& bytes) const;

  const google::protobuf::MethodDescriptor* method;
  std::vector<std::string> messages;  // At least one.
};

// Calls that succeed, in this order, on an empty store. They fill it, and mutations start from
// them.
const std::vector<FuzzedCall>& ValidCalls();

}  // namespace dimkey
