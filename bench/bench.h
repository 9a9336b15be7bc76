// What the benchmarks share. A wrong answer or a failed call ends the run.
#pragma once

#include <algorithm>
#include <chrono>
#include <stdexcept>

#include "absl/strings/str_format.h"
#include "client/client.h"
#include "core/column.h"
#include "core/schema_yaml.h"
#include "tests/process.h"

namespace dimkey {

using Arguments = std::vector<std::string>;

void BenchApi(const Arguments& arguments);
void BenchGrowth(const Arguments& arguments);
void BenchLookup(const Arguments& arguments);
void BenchReplicas(const Arguments& arguments);

inline void Require(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error(what);
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Require(result.ok(), result.status().ToString());
  return *std::move(result);
}

template <typename Work>
double Seconds(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline double Median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

// 16 bytes, different for each number, in no order.
inline std::string KeyOf(uint64_t number) {
  return absl::StrFormat("%016x", (number + 1) * 0x9E3779B97F4A7C15);
}

inline void Apply(Client& client, const std::string& yaml) {
  v1::ApplySchemaRequest request;
  *request.mutable_schema() = Must(ParseSchemaYaml(yaml, "bench"));
  Must(client.ApplySchema(request));
}

// `fill(i, add)` calls add(text) for each column of row i.
template <typename Fill>
v1::UpsertRequest MakeUpsert(const std::string& dimension, const std::vector<std::string>& names,
                             size_t rows, Fill fill) {
  v1::UpsertRequest request;
  request.mutable_options()->set_dimension(dimension);
  Columns& columns = *request.mutable_batch()->mutable_columns();
  for (const std::string& name : names) columns.Add()->set_name(name);
  for (size_t i = 0; i < rows; ++i) {
    auto column = columns.begin();
    fill(i, [&](const absl::AlphaNum& text) { AppendText(*column++, text.Piece()); });
  }
  return request;
}

}  // namespace dimkey
