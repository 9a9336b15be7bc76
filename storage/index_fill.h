// Fills a key index that no reader has yet.
#pragma once

#include <atomic>

#include "storage/database.h"
#include "storage/head_list.h"
#include "storage/key_index.h"

namespace dimkey {

// With a dimension's stored heads, read on every core. CANCELLED once `stop` is set.
// REQUIRES: nothing writes those heads meanwhile.
absl::Status FillFromDisk(const Database::Reader& reader, uint32_t dimension,
                          const std::atomic<bool>& stop, KeyIndex& index);

// With a commit's heads, and those of `before` that it leaves alone: `total` in all.
absl::Status FillFromCommit(const HeadList& changed, const KeyIndex& before, size_t total,
                            KeyIndex& index);

}  // namespace dimkey
