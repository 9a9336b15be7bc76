#include "storage/replica/streams.h"

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "storage/format.h"

namespace dimkey {
namespace {

std::string PositionKey(StreamId stream) { return keys::kPositions + keys::Number(stream); }

// The id that `key` would have if it were a dimension's: after one letter, or before that a 'd'.
uint32_t DimensionIdIn(string_view key) {
  const size_t at = key.size() > 1 && key[1] == 'd' ? 2 : 1;
  return key.size() < at + 4 ? 0 : __builtin_bswap32(LoadAs<uint32_t>(&key[at]));
}

}  // namespace

std::string keys::Purged(StreamId stream) { return "@e" + Number(stream); }
std::string keys::Definition(uint32_t id) { return "@" + DimensionOwner(id); }

std::string StreamName(StreamId stream) {
  switch (stream) {
    case kCatalogStream:
      return "the schema";
    case kFactsStream:
      return "the fact loads";
    case kTotalsStream:
      return "the garbage totals";
    case kMissesStream:
      return "the garbage log";
    default:
      return absl::StrCat("dimension number ", stream);
  }
}

std::vector<KeyRange> RangesOf(StreamId stream) {
  constexpr Family kLog = Family::kLog;
  constexpr Family kKeyed = Family::kKeyed;
  switch (stream) {
    case kCatalogStream:
      return {{kLog, keys::kIdentity},
              {kLog, keys::kCatalog},
              {kLog, keys::kOrigin},
              {kLog, keys::kVersion}};
    case kFactsStream:
      return {{kLog, keys::Commits("f")},
              {kLog, keys::kMemos},
              {kLog, absl::StrCat(keys::kWatermarks, "f")},
              {kKeyed, keys::LoadIds("f")}};
    case kTotalsStream:
      return {{kLog, keys::kDismissed},
              {kLog, keys::kGarbageFolded},
              {kLog, keys::kCorrected},
              {kKeyed, keys::kTotals}};
    case kMissesStream:
      return {{kLog, keys::kCommittedSightings}, {kLog, keys::kGarbageEntries},
              {kLog, keys::kGarbageAppended},    {kLog, keys::kGarbageTrimmed},
              {kLog, keys::kSightings},          {kKeyed, keys::kReceipts}};
    default:
      const auto id = static_cast<uint32_t>(stream);
      const std::string owner = keys::DimensionOwner(id);
      return {{kLog, keys::Definition(id)},      {kLog, keys::Blocks(id)},
              {kLog, keys::Commits(owner)},      {kLog, keys::Erasing(id)},
              {kLog, keys::Snapshots(id)},       {kLog, keys::Undone(id)},
              {kLog, keys::kWatermarks + owner}, {kKeyed, keys::Heads(id)},
              {kKeyed, keys::LoadIds(owner)}};
  }
}

absl::StatusOr<KeyPlace> PlaceOf(bool garbage, Family family, string_view key) {
  const std::vector<StreamId> candidates =
      garbage ? std::vector<StreamId>{kMissesStream, kTotalsStream}
              : std::vector<StreamId>{kCatalogStream, kFactsStream, DimensionIdIn(key)};
  for (const StreamId stream : candidates) {
    for (KeyRange& range : RangesOf(stream)) {
      if (range.family == family && absl::StartsWith(key, range.prefix)) {
        return KeyPlace{stream, std::move(range)};
      }
    }
  }
  return absl::InternalError("no stream has keys that start with " +
                             absl::CEscape(key.substr(0, 1)));
}

absl::StatusOr<StreamPosition> ReadPosition(const Database::Reader& reader, StreamId stream) {
  std::string bytes;
  ASSIGN_OR_RETURN(const bool found, reader.Get(Family::kLog, PositionKey(stream), bytes));
  if (!found) return StreamPosition();
  if (bytes.size() != sizeof(StreamPosition)) return Damaged("a position does not parse");
  return LoadAs<StreamPosition>(bytes.data());
}

Edit PositionEdit(StreamId stream, StreamPosition position) {
  return {Family::kLog, PositionKey(stream), std::string(BytesOf(position))};
}

}  // namespace dimkey
