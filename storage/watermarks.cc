#include "storage/watermarks.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "core/display.h"
#include "core/limits.h"

namespace dimkey {
namespace {

constexpr int kListedWatermarks = 10'000;
constexpr size_t kFeedDigestBytes = sizeof(Fingerprint);

// Of a watermark, or of a request for one.
template <typename Message>
std::string FeedOf(const std::string& owner, const Message& message) {
  Digest digest;
  digest.Add(message.source());
  digest.Add(message.destination());
  return owner + digest.bytes();
}

std::string MemoName(const v1::Watermark& watermark) {
  return keys::Number(watermark.follows()) + keys::Number(watermark.memo_id());
}

std::string MemoKey(const LoadHistory& history, const v1::Watermark& watermark, uint32_t part) {
  return absl::StrCat(keys::kMemos, FeedOf(history.owner, watermark), MemoName(watermark),
                      keys::Number(part));
}

// Appends up to `count` of a feed's watermarks, latest first.
absl::Status ReadLatest(const LoadHistory& history, const std::string& feed, int count,
                        Watermarks& out) {
  return history.reader.Scan(Family::kLog, keys::kWatermarks + feed, "",
                             [&](string_view key, string_view bytes) -> absl::StatusOr<bool> {
                               ASSIGN_OR_RETURN(
                                   const bool undone,
                                   IsUndone(history.reader, history.undone, ~keys::ToNumber(key)));
                               if (undone) return true;
                               RETURN_IF_ERROR(ParseStored(bytes, *out.Add()));
                               return --count > 0;
                             });
}

}  // namespace

absl::Status GetWatermark(const LoadHistory& history, const v1::GetWatermarkRequest& request,
                          Watermarks& out) {
  return ReadLatest(history, FeedOf(history.owner, request), 2, out);
}

absl::Status ListWatermarks(const LoadHistory& history, Watermarks& out) {
  for (std::string from; out.size() < kListedWatermarks;) {
    std::string digest;
    RETURN_IF_ERROR(history.reader.Scan(Family::kLog, keys::kWatermarks + history.owner, from,
                                        [&](string_view key, string_view) {
                                          digest = std::string(key.substr(0, kFeedDigestBytes));
                                          return false;
                                        }));
    if (digest.empty()) break;
    RETURN_IF_ERROR(ReadLatest(history, history.owner + digest, 1, out));
    from = digest + keys::Number(UINT64_MAX);  // Revisions start at 1.
  }
  return absl::OkStatus();
}

absl::Status MoveWatermark(const LoadHistory& history, const v1::Watermark& watermark,
                           v1::Load& load) {
  for (const std::string* text :
       {&watermark.source(), &watermark.destination(), &watermark.column(), &watermark.value()}) {
    if (text->size() <= kMaxKeyBytes) continue;
    return Invalid(Quoted(*text), " is too long: a watermark's texts have at most ", kMaxKeyBytes,
                   " bytes");
  }
  Watermarks latest;
  RETURN_IF_ERROR(ReadLatest(history, FeedOf(history.owner, watermark), 1, latest));
  if (watermark.has_follows() &&
      watermark.follows() != (latest.empty() ? 0 : latest[0].revision())) {
    return absl::AbortedError(absl::StrCat("another load moved the watermark of ",
                                           Printable(watermark.source()),
                                           " meanwhile; run this one again"));
  }
  v1::Watermark& own = *load.mutable_watermark() = watermark;
  own.set_target(load.target());
  own.set_load_id(load.id());
  own.set_revision(load.revision());
  return absl::OkStatus();
}

void AddWatermark(const std::string& owner, const v1::Watermark& watermark,
                  Transaction& transaction) {
  transaction.Put(Family::kLog,
                  absl::StrCat(keys::kWatermarks, FeedOf(owner, watermark),
                               keys::Number(~watermark.revision())),
                  watermark);
}

absl::Status PutMemo(Database& database, const LoadHistory& history,
                     const v1::PutMemoRequest& request) {
  const std::string feed = FeedOf(history.owner, request.watermark());
  Transaction transaction;
  Watermarks latest;
  if (request.part() == 0) RETURN_IF_ERROR(ReadLatest(history, feed, 2, latest));
  if (!latest.empty()) {
    // A memo that follows the latest watermark may be a running load's. An earlier one cannot
    // commit.
    RETURN_IF_ERROR(history.reader.Scan(
        Family::kLog, keys::kMemos + feed, "", [&](string_view key, string_view) {
          if (keys::ToNumber(key.substr(0, 8)) >= latest[0].revision()) return false;
          const auto cites = [&](const v1::Watermark& w) {
            return absl::StartsWith(key, MemoName(w));
          };
          if (std::none_of(latest.begin(), latest.end(), cites)) {
            transaction.edits.push_back(
                {Family::kLog, absl::StrCat(keys::kMemos, feed, key), std::nullopt});
          }
          return true;
        }));
  }
  transaction.edits.push_back(
      {Family::kLog, MemoKey(history, request.watermark(), request.part()), request.data()});
  return database.Commit(transaction);
}

absl::Status GetMemo(const LoadHistory& history, const v1::GetMemoRequest& request,
                     std::string& data) {
  ASSIGN_OR_RETURN(const bool found,
                   history.reader.Get(Family::kLog,
                                      MemoKey(history, request.watermark(), request.part()), data));
  return found ? absl::OkStatus() : absl::NotFoundError("the watermark's memo is not kept");
}

}  // namespace dimkey
