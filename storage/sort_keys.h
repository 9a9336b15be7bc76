#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "core/base.h"

namespace dimkey {

// The numbers from 0 to `count`, in the order of their keys, which all differ.
std::vector<uint32_t> SortedByKey(size_t count, absl::FunctionRef<string_view(size_t)> key_of);

}  // namespace dimkey
