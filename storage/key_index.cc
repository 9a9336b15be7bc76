#include "storage/key_index.h"

#include <bit>

#include "core/bytes.h"
#include "core/hash.h"

namespace dimkey {
namespace {

// A new table is at most two thirds full, and is replaced at four fifths.
size_t SlotsFor(size_t count) { return std::bit_ceil(count + count / 2 + 64); }

}  // namespace

KeyIndex::KeyIndex(size_t count, size_t bytes, std::shared_ptr<Pages> arena)
    : seed_(RandomSeed()),
      mask_(SlotsFor(count) - 1),
      capacity_(CapacityFor(bytes)),
      slot_pages_((mask_ + 1) * sizeof(uint64_t)),
      arena_pages_(arena && arena->size() >= capacity_ ? std::move(arena)
                                                       : std::make_shared<Pages>(capacity_)),
      slots_(slot_pages_.As<uint64_t>()),
      arena_(arena_pages_->As<char>()) {}

size_t KeyIndex::BytesFor(size_t count, size_t bytes) {
  return SlotsFor(count) * sizeof(uint64_t) +
         (bytes + kFirstOffset) * (kLeastEntryBytes + 1) / kLeastEntryBytes;
}

bool KeyIndex::HasRoom(size_t count, size_t more_bytes) const {
  return count <= mask_ / 5 * 4 && used_ + more_bytes <= capacity_;
}

inline size_t KeyIndex::Locate(size_t position, uint64_t hash, string_view key) const {
  while (slots_[position] != 0 &&
         !SameBytes(Entry(arena_ + OffsetIn(slots_[position])).key(), key)) {
    position = NextCandidate((position + 1) & mask_, hash);
  }
  return position;
}

[[gnu::flatten]] void KeyIndex::Find(std::span<const string_view> keys, Head* heads,
                                     bool whole) const {
  uint64_t hashes[kProbeBatch];
  size_t positions[kProbeBatch];
  for (size_t i = 0; i < keys.size(); ++i) {
    hashes[i] = Hash64(keys[i], seed_);
    Preload(&slots_[hashes[i] & mask_]);
    Preload(&slots_[(hashes[i] + 2) & mask_]);  // A run of slots may cross into the next line.
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    positions[i] = NextCandidate(hashes[i] & mask_, hashes[i]);
    const char* entry = arena_ + OffsetIn(slots_[positions[i]]);
    Preload(entry);
    Preload(entry + keys[i].size() + 10);  // The end of the first surrogate key.
    if (whole) Preload(entry + keys[i].size() + 42);
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    const uint64_t slot = slots_[Locate(positions[i], hashes[i], keys[i])];
    heads[i] = slot == 0 ? Head() : Entry(arena_ + OffsetIn(slot)).head();
  }
}

[[gnu::flatten]] void KeyIndex::FindInOrder(std::span<const string_view> keys, Head* heads,
                                            size_t& cursor) const {
  // After this many keys in a row that are not near the cursor, the batch is taken to have no
  // order.
  constexpr size_t kPatience = 16;
  constexpr size_t kBytesAhead = 4096;
  string_view others[kProbeBatch];
  size_t places[kProbeBatch];
  size_t count = 0;
  size_t strays = 0;
  for (size_t i = 0; i < keys.size(); ++i) {
    heads[i] = Head();
    for (const int line : {0, 64}) Preload(arena_ + cursor + kBytesAhead + line);
    // Members that have gone are stepped over.
    size_t steps = strays < kPatience ? ++strays + 1 : 0;
    for (size_t at = cursor; steps > 0 && at < published_; --steps, at = After(at)) {
      const Entry entry(arena_ + at);
      if (!SameBytes(entry.key(), keys[i])) continue;
      if (starts_[at / kLeastEntryBytes] != 0) heads[i] = entry.head();
      cursor = After(at);
      strays = 0;
      break;
    }
    if (heads[i]) continue;
    others[count] = keys[i];
    places[count++] = i;
  }
  Head found[kProbeBatch];
  Find({others, count}, found, /*whole=*/true);
  for (size_t i = 0; i < count; ++i) heads[places[i]] = found[i];
  if (strays < kPatience) return;
  // A member that has changed has a later entry, so the earliest of the last few shows the place.
  cursor = published_;
  for (size_t i = keys.size() - kPatience; i < keys.size(); ++i) {
    if (heads[i]) cursor = std::min(cursor, OffsetOf(keys[i], heads[i]));
    if (cursor < published_) cursor = After(cursor);
  }
}

KeyIndex::Staged KeyIndex::Stage(string_view key, Head head) {
  const Staged staged{Hash64(key, seed_), used_};
  if (key.data() == Entry(arena_ + used_).key().data()) {
    used_ += Entry::SizeOf(key, head);
    return staged;
  }
  const auto size = static_cast<uint16_t>(key.size());
  for (const string_view part : {BytesOf(size), key, head.bytes()}) {
    CopyBytes(part, arena_ + used_);
    used_ += part.size();
  }
  return staged;
}

void KeyIndex::Publish(std::span<const Staged> staged) {
  constexpr size_t kAhead = 16;
  for (size_t i = 0; i < staged.size(); ++i) {
    if (i + 2 * kAhead < staged.size()) {
      Preload(&slots_[staged[i + 2 * kAhead].hash & mask_]);
      Preload(arena_ + OffsetIn(slots_[staged[i + kAhead].hash & mask_]));
    }
    const auto [hash, offset] = staged[i];
    const size_t position =
        Locate(NextCandidate(hash & mask_, hash), hash, Entry(arena_ + offset).key());
    if (slots_[position] != 0) starts_[OffsetIn(slots_[position]) / kLeastEntryBytes] = 0;
    starts_[offset / kLeastEntryBytes] = offset % kLeastEntryBytes + 1;
    slots_[position] = (hash & ~kOffsetMask) | offset;
  }
  published_ = used_;
}

}  // namespace dimkey
