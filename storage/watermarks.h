// Delta loads' watermarks and memos, as proto/dimkey/v1/watermark.proto describes them.
#pragma once

#include "dimkey/v1/watermark.pb.h"
#include "storage/loads.h"

namespace dimkey {

using Watermarks = google::protobuf::RepeatedPtrField<v1::Watermark>;

absl::Status GetWatermark(const LoadHistory& history, const v1::GetWatermarkRequest& request,
                          Watermarks& out);

// Appends the latest watermark of each source and destination.
absl::Status ListWatermarks(const LoadHistory& history, Watermarks& out);

// Gives `load` the watermark, unless another load has moved it since this one began.
// REQUIRES: `history` is the latest, and no other load of its owner commits before this one.
absl::Status MoveWatermark(const LoadHistory& history, const v1::Watermark& watermark,
                           v1::Load& load);

void AddWatermark(const std::string& owner, const v1::Watermark& watermark,
                  Transaction& transaction);

// Also deletes the memos that no load can need any more.
absl::Status PutMemo(Database& database, const LoadHistory& history,
                     const v1::PutMemoRequest& request);
absl::Status GetMemo(const LoadHistory& history, const v1::GetMemoRequest& request,
                     std::string& data);

}  // namespace dimkey
