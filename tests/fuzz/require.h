#pragma once

#include <cstdlib>
#include <iostream>

#include "core/base.h"

namespace dimkey {

// Unless `holds`, prints the broken promise and aborts, so that libFuzzer saves the input.
template <typename... Parts>
void Require(bool holds, const Parts&... promise) {
  if (holds) return;
  std::cerr << "broken: " << absl::StrCat(promise...) << '\n';
  std::abort();
}

}  // namespace dimkey
