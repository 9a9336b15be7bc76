// Loads from files: rows into a dimension, and facts through their references into a new file.
#pragma once

#include <functional>
#include <optional>

#include "client/client.h"
#include "client/tables/csv_reader.h"
#include "client/tables/output_file.h"

namespace dimkey {

struct FileLoad {
  TableSource source;
  int standard_output = 1;
  // Where unusable rows go. Without it, the first one fails the load.
  std::string rejects;
  double max_rejects_percent = 100;
  // Is told the rows read so far, and the share of the input (negative if unknown).
  std::function<void(uint64_t rows, double share)> progress = [](uint64_t, double) {};
};

struct FactLoad : FileLoad {
  std::string fact;
  v1::LoadInfo load;
  std::string out;
  std::string unknown_out;  // Optional.
  double max_unknown_percent = 100;
};

// Both stream, are all or nothing, and set the load's source and time format from the file.
absl::StatusOr<v1::LoadReport> UpsertFile(Client& client, v1::UpsertOptions options,
                                          const FileLoad& file);
absl::StatusOr<v1::LoadReport> LoadFacts(Client& client, const FactLoad& load);

}  // namespace dimkey
