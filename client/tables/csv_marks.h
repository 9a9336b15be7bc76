#pragma once

#include <cstddef>
#include <cstdint>

namespace dimkey {

// Sets bit i of `marks` if text[i] is the delimiter, a quote, CR or LF, and clears the others.
// Returns how many it set. REQUIRES: room for size / 64 + 1 words.
size_t MarkCsvSyntax(const char* text, size_t size, char delimiter, uint64_t* marks);

}  // namespace dimkey
