#pragma once

#include "absl/strings/match.h"
#include "core/time.h"
#include "dimkey/v1/garbage.pb.h"

namespace dimkey {

// Whether a report's source, load and times take in what this load did at this time.
inline bool Picks(const v1::ReportGarbageRequest& request, const std::string& load_id,
                  const std::string& source, Micros time) {
  const auto before = [own = ToTimestamp(time)](const google::protobuf::Timestamp& other) {
    return std::pair(own.seconds(), own.nanos()) < std::pair(other.seconds(), other.nanos());
  };
  return (request.load_id().empty() || load_id == request.load_id()) &&
         (request.source().empty() || source == request.source() ||
          absl::EndsWith(source, "/" + request.source())) &&
         (!request.has_since() || !before(request.since())) &&
         (!request.has_until() || before(request.until()));
}

}  // namespace dimkey
