// Where a fact load writes its rows.
#pragma once

#include <memory>
#include <vector>

#include "client/tables/table_reader.h"
#include "dimkey/v1/load.pb.h"
#include "dimkey/v1/lookup.pb.h"

namespace dimkey {

// The columns of an output: some of the source's, a key for each reference, and perhaps reasons.
struct FactLayout {
  const v1::Fact& fact;
  const TableReader& reader;
  std::vector<bool> kept;  // For each of the source's columns.
  bool with_reasons = false;
};

class FactOutput {
 public:
  virtual ~FactOutput() = default;

  // Writes the rows of `chunk` that `rows` lists in order, or all of them if that is null.
  virtual absl::Status Write(const CsvChunk& chunk, const v1::ResolveResponse& keys,
                             const std::vector<uint32_t>* rows) = 0;
  // After this, little can still fail. Without Commit, the output is left as it was.
  virtual absl::Status Prepare(const v1::CommitFactLoadRequest& load) = 0;
  virtual absl::Status Commit() = 0;
};

// Why a row missed, or unspecified.
inline v1::MissReason ReasonAt(const v1::ResolvedKeys& reference, uint32_t row) {
  const auto& rows = reference.miss_rows();
  const auto found = std::lower_bound(rows.begin(), rows.end(), row);
  if (found == rows.end() || *found != row) return v1::MISS_REASON_UNSPECIFIED;
  return reference.miss_reasons(static_cast<int>(found - rows.begin()));
}

// A CSV file, in which the facts' own fields are as the source had them.
absl::StatusOr<std::unique_ptr<FactOutput>> CreateFactFile(const std::string& path,
                                                           int standard_output, FactLayout layout);

}  // namespace dimkey
