#pragma once

#include <array>
#include <memory_resource>

#include "core/base.h"

namespace dimkey {

// Holds byte strings at stable addresses until Clear. Small contents cost no allocation.
class Arena {
 public:
  string_view Copy(string_view bytes) {
    if (bytes.empty()) return "";
    void* copy = memory_.allocate(bytes.size(), 1);
    std::memcpy(copy, bytes.data(), bytes.size());
    return {static_cast<const char*>(copy), bytes.size()};
  }
  void Clear() { memory_.release(); }

 private:
  std::array<char, 4096> first_;
  std::pmr::monotonic_buffer_resource memory_{first_.data(), first_.size()};
};

}  // namespace dimkey
