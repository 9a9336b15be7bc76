// A member's values, packed. Part of the disk format: see storage/format.h.
#pragma once

#include <optional>

#include "core/arena.h"
#include "core/bytes.h"

namespace dimkey {

// Cells in order of cell number: the key parts as spelled, then the attributes.
using Row = string_view;

// A stored value, where empty is null; or unset, if no input has given this column yet.
using Cell = std::optional<string_view>;

inline string_view TextOf(const Cell& cell) { return cell.value_or(string_view("")); }

inline constexpr uint8_t kLongCell = 0xFF;

inline constexpr size_t kMostCellOverhead = 5;

inline bool IsShortCell(string_view text) { return text.size() + 1 < kLongCell; }
// Writes what stands before a short cell's text. Returns the end.
inline char* PutShortTag(string_view text, char* at) {
  *at = static_cast<char>(text.size() + 1);
  return at + 1;
}

// Writes `unset` unset cells and then one with `text`. Returns the end.
inline char* PutCell(size_t unset, string_view text, char* at) {
  for (; unset > 0; --unset) *at++ = '\0';
  if (IsShortCell(text)) {
    at = PutShortTag(text, at);
  } else {
    *at++ = static_cast<char>(kLongCell);
    at = CopyBytes(BytesOf(static_cast<uint32_t>(text.size())), at);
  }
  return CopyBytes(text, at);
}

// Appends one row to a string. Unset cells at the end take no space, so adding an attribute
// leaves every stored row valid.
class RowWriter {
 public:
  explicit RowWriter(std::string& out) : out_(out) {}

  void Add(const Cell& cell) {
    if (!cell) {
      ++unset_;
      return;
    }
    ByteWriter out(out_, unset_ + kMostCellOverhead + cell->size());
    out.at() = PutCell(std::exchange(unset_, 0), *cell, out.at());
  }

 private:
  std::string& out_;
  size_t unset_ = 0;
};

// Reads a row's cells in order. Past the end, they are unset.
class CellReader {
 public:
  explicit CellReader(Row row) : rest_(row) {}

  bool done() const { return rest_.empty(); }

  [[gnu::always_inline]] Cell Next() {
    if (rest_.empty()) return std::nullopt;
    const auto tag = static_cast<uint8_t>(Take(1)[0]);
    if (tag == 0) return std::nullopt;
    if (tag != kLongCell) return Take(tag - 1);
    const string_view size = Take(4);
    return Take(size.size() == 4 ? LoadAs<uint32_t>(size.data()) : 0);
  }

 private:
  string_view Take(size_t size) {
    const string_view taken(rest_.data(), std::min(size, rest_.size()));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  Row rest_;
};

inline Cell CellAt(Row row, size_t index) {
  CellReader reader(row);
  for (; index > 0; --index) reader.Next();
  return reader.Next();
}

// Whether test(i, a's cell, b's cell) holds for some i.
template <typename Test>
[[gnu::always_inline]] inline bool AnyCell(Row a, Row b, Test test) {
  CellReader from_a(a);
  CellReader from_b(b);
  for (size_t i = 0; !from_a.done() || !from_b.done(); ++i) {
    if (test(i, from_a.Next(), from_b.Next())) return true;
  }
  return false;
}

// The row whose cell i is pick(i, a's cell, b's cell). It is `a` or `b` itself where it can be.
template <typename Pick>
Row CombineRows(Row a, Row b, Arena& arena, Pick pick) {
  const auto departs_from_b = [&](size_t i, const Cell& x, const Cell& y) {
    const Cell picked = pick(i, x, y);
    return picked && y ? !SameBytes(*picked, *y) : picked || y;
  };
  if (!AnyCell(a, b, departs_from_b)) return b;
  thread_local std::string combined;
  combined.clear();
  RowWriter writer(combined);
  CellReader from_a(a);
  CellReader from_b(b);
  for (size_t i = 0; !from_a.done() || !from_b.done(); ++i) {
    writer.Add(pick(i, from_a.Next(), from_b.Next()));
  }
  return combined == a ? a : arena.Copy(combined);
}

// `top`, with its unset cells taken from `base`.
inline Row Overlay(Row base, Row top, Arena& arena) {
  if (base.empty()) return top;
  return CombineRows(base, top, arena, [](size_t, const Cell& under, const Cell& over) {
    return over ? over : under;
  });
}

}  // namespace dimkey
