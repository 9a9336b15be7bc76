// A dimension's heads in memory, by normalised key.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/base.h"
#include "core/random.h"
#include "storage/format.h"
#include "storage/pages.h"

namespace dimkey {

// A key and its head, packed: size:u16 key head.
class Entry {
 public:
  explicit Entry(const char* bytes) : bytes_(bytes) {}

  static void AppendKey(string_view key, std::string& out) {
    Append(out, BytesOf(static_cast<uint16_t>(key.size())));
    Append(out, key);
  }
  static size_t SizeOf(string_view key, Head head) {
    return kKeyAt + key.size() + head.bytes().size();
  }
  // REQUIRES: `head` is in an entry whose key has this size.
  static Entry Around(Head head, size_t key_size) { return Entry(head.data() - key_size - kKeyAt); }

  const char* data() const { return bytes_; }
  string_view key() const { return {bytes_ + kKeyAt, LoadAs<uint16_t>(bytes_)}; }
  Head head() const { return Head(key().end()); }
  void Prefetch() const {
    Preload(bytes_);
    Preload(bytes_ + 64);
  }

 private:
  static constexpr size_t kKeyAt = sizeof(uint16_t);

  const char* bytes_;
};

// An open-addressing table of small slots that point into an arena of immutable entries. Its size
// is fixed: when it is full, the owner builds a larger one.
//
// One writer calls Stage while readers run, and then Publish while they do not.
class KeyIndex {
 public:
  // Probes are grouped by this many, so that their cache misses overlap.
  static constexpr size_t kProbeBatch = 256;

  struct Staged {
    uint64_t hash;
    uint64_t offset;
  };

  // Of the first entry in an arena, since a slot with no offset is empty.
  static constexpr size_t kFirstOffset = 1;

  // Has room for `count` entries of `bytes` in all, and for growth. Takes `arena` for its own, if
  // that is large enough.
  KeyIndex(size_t count, size_t bytes, std::shared_ptr<Pages> arena = nullptr);
  static size_t CapacityFor(size_t bytes) { return bytes + bytes / 2 + 65536; }

  // The memory that such an index takes when it is new.
  static size_t BytesFor(size_t count, size_t bytes);
  size_t bytes() const { return (mask_ + 1) * sizeof(uint64_t) + used_ + used_ / kLeastEntryBytes; }

  // Publishing in place stops readers for as long as it takes, so a larger commit to a dimension of
  // `count` entries gets a new index.
  static size_t MostInPlace(size_t count) { return std::max<size_t>(10'000, count / 4); }
  // Whether it can grow to `count` entries, taking `more_bytes` of new and replaced ones.
  bool HasRoom(size_t count, size_t more_bytes) const;

  // Sets heads[i] to the head of keys[i], or to none. With `whole`, the caller will read more of
  // each than a lookup does. REQUIRES: at most kProbeBatch keys.
  void Find(std::span<const string_view> keys, Head* heads, bool whole = false) const;

  // As Find with `whole`, and much quicker for keys that come in about the order in which they were
  // first added, as a source table's do. `cursor` starts at kFirstOffset, and is kept between
  // calls.
  void FindInOrder(std::span<const string_view> keys, Head* heads, size_t& cursor) const;

  // Differs from that of every other index.
  uint64_t identity() const { return seed_; }
  // Numbers an entry that Find gave, from 0 and with gaps.
  uint32_t NumberOf(string_view key, Head head) const {
    return OffsetOf(key, head) / kLeastEntryBytes;
  }

  // A bit for each entry's number. Only the pages that are touched cost anything.
  class Marks {
   public:
    explicit Marks(const KeyIndex& index) : pages_(index.capacity_ / kLeastEntryBytes / 8 + 1) {}

    bool Has(uint32_t entry) const {
      return (pages_.As<uint8_t>()[entry / 8] >> (entry % 8) & 1) != 0;
    }
    // Returns whether it was clear.
    bool Set(uint32_t entry) {
      const bool clear = !Has(entry);
      pages_.As<uint8_t>()[entry / 8] |= 1 << (entry % 8);
      return clear;
    }

   private:
    Pages pages_;
  };

  // In the order in which they were added. Leaves out the entries that `except` has.
  template <typename Visit>
  absl::Status ForEach(Visit visit, const Marks* except = nullptr) const {
    uint64_t offsets[kProbeBatch];
    const size_t end = (published_ + kLeastEntryBytes - 1) / kLeastEntryBytes;
    for (size_t number = 0; number < end;) {
      size_t count = 0;
      for (; number < end && count < kProbeBatch; ++number) {
        offsets[count] = number * kLeastEntryBytes + starts_[number] - 1;
        count += int{starts_[number] != 0} & int{except == nullptr || !except->Has(number)};
      }
      for (size_t i = 0; i < count; ++i) Entry(arena_ + offsets[i]).Prefetch();
      for (size_t i = 0; i < count; ++i) {
        const Entry entry(arena_ + offsets[i]);
        RETURN_IF_ERROR(visit(entry.key(), entry.head()));
      }
    }
    return absl::OkStatus();
  }

  // Copies an entry in, where no reader finds it yet, unless it is the arena's next already.
  // REQUIRES: room.
  Staged Stage(string_view key, Head head);
  // Makes staged entries visible, each in place of any with its key.
  void Publish(std::span<const Staged> staged);

 private:
  // A size, a byte of key, and a head without versions. So numbers suffice for 160 GiB of entries.
  static constexpr size_t kLeastEntryBytes = 40;
  // A slot is the top bits of the key's hash, then the entry's offset. 0 is empty.
  static constexpr uint64_t kOffsetMask = (uint64_t{1} << 40) - 1;
  static uint64_t OffsetIn(uint64_t slot) { return slot & kOffsetMask; }

  // From `position` on, the first slot that is empty or has the tag of `hash`.
  size_t NextCandidate(size_t position, uint64_t hash) const {
    while (slots_[position] != 0 && (slots_[position] ^ hash) > kOffsetMask) {
      position = (position + 1) & mask_;
    }
    return position;
  }
  size_t OffsetOf(string_view key, Head head) const {
    return Entry::Around(head, key.size()).data() - arena_;
  }
  size_t After(size_t offset) const {
    const Entry entry(arena_ + offset);
    return offset + Entry::SizeOf(entry.key(), entry.head());
  }
  // From a candidate on, the slot that has `key`, or else the empty one where it would go.
  size_t Locate(size_t position, uint64_t hash, string_view key) const;

  const uint64_t seed_;  // Random, so that no caller can choose keys that collide.
  const size_t mask_;
  const size_t capacity_;
  Pages slot_pages_;
  const std::shared_ptr<Pages> arena_pages_;
  uint64_t* const slots_;
  char* const arena_;
  size_t used_ = kFirstOffset;
  size_t published_ = kFirstOffset;  // Readers stay below this.
  // By number: 1 + offset % kLeastEntryBytes for each entry that has a slot, and otherwise 0.
  Pages start_pages_{capacity_ / kLeastEntryBytes + 1};
  uint8_t* const starts_ = start_pages_.As<uint8_t>();
};

}  // namespace dimkey
