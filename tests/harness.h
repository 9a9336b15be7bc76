// A store for one test, reached as users reach it: through the command, or through gRPC.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <optional>
#include <set>

#include "client/client.h"
#include "core/column.h"
#include "server/server.h"
#include "tests/process.h"

namespace dimkey {

enum class Mode {
  kIndexed,    // A server on a port.
  kCold,       // The same, with no memory for indexes.
  kRestarted,  // A new server for each step, once it has built its indexes.
  kEmbedded,   // Each step opens the data directory itself.
  kReplicas,   // Two replicas take the steps in turn, and now and then one loses its cache.
};

inline const auto kAllModes = testing::Values(Mode::kIndexed, Mode::kCold, Mode::kRestarted,
                                              Mode::kEmbedded, Mode::kReplicas);
void PrintTo(Mode mode, std::ostream* out);

struct CliResult {
  int status;
  std::string out;
  std::string err;
};

// Runs the command inside this process.
CliResult RunCommand(const std::vector<std::string>& arguments, const std::string& input = "");

// Throws on failure, which fails the test.
template <typename T>
T Ok(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}
inline void Ok(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

// For a status, or a result that has one.
MATCHER_P2(Fails, code, text, "") {
  const auto status = [](const auto& value) {
    if constexpr (requires { value.error_code(); }) {
      return absl::Status(static_cast<absl::StatusCode>(value.error_code()), value.error_message());
    } else if constexpr (requires { value.status(); }) {
      return value.status();
    } else {
      return value;
    }
  }(arg);
  *result_listener << status.ToString();
  return status.code() == code && status.message().find(text) != string_view::npos;
}
inline auto IsInvalid(const char* text) { return Fails(absl::StatusCode::kInvalidArgument, text); }

using Texts = std::vector<std::string>;
using NamedRow = std::map<std::string, std::string>;

v1::Column PackedColumn(const std::string& name, const Texts& values);
v1::Batch MakeRows(const Texts& names, const std::vector<Texts>& rows);
v1::LookupRequest MakeLookup(const std::string& dimension, const Texts& keys);
// The rows of CSV text that has a header.
std::vector<NamedRow> ParseCsv(const std::string& text);

// A folder of public data files, or nothing if this machine lacks them.
std::optional<std::string> PublicData(const std::string& name);

inline constexpr char kOpenflightsSchema[] = R"(
dimensions:
  - name: airport
    key: [{name: id, type: integer}]
    attributes: [{name: name}, {name: city}, {name: iata}, {name: latitude, type: decimal}]
    read:
      columns: [id, name, city, country, iata, icao, latitude, longitude, feet, offset, dst, zone, type, source]
      null_text: '\N'
facts:
  - name: route
    references:
      - {column: from_key, dimension: airport, from: [from_id]}
      - {column: to_key, dimension: airport, from: [to_id]}
    read: {columns: [airline, airline_id, from, from_id, to, to_id, codeshare, stops, planes], null_text: '\N'})";

class Harness {
 public:
  explicit Harness(Mode mode, GarbageRetention retention = {})
      : mode_(mode), retention_(retention) {}

  // Each of these is a step: depending on the mode, the store is reopened first.
  CliResult Cli(std::vector<std::string> arguments, const std::string& input = "");
  Client& Step();

  // The connection of the last step.
  Client& client() { return client_ ? *client_ : Step(); }
  // REQUIRES: a mode with a port.
  std::string address() const { return absl::StrCat("127.0.0.1:", server_->port()); }
  std::string data() const { return directory / (steps_ % 2 == 0 ? "data" : "other"); }
  void Stop();

  // These throw on failure. All but Export are steps.
  void Apply(const std::string& yaml);
  v1::LoadReport Upsert(const std::string& dimension, v1::Batch rows,
                        v1::UpsertOptions options = {});
  std::vector<SurrogateKey> Lookup(const v1::LookupRequest& request);
  std::vector<NamedRow> Export(const std::string& dimension, uint64_t since = 0);
  std::vector<v1::GarbageRecord> Garbage(v1::ReadGarbageRequest request = {});

  const TempDir directory;

 private:
  void SwitchReplica();

  const Mode mode_;
  const GarbageRetention retention_;
  std::string postgres_;
  int steps_ = 0;
  std::unique_ptr<Server> other_replica_;
  std::unique_ptr<Server> server_;
  std::optional<Client> client_;
};

// A dimension's rows, without what may depend on the order of its loads: keys and audit columns.
std::set<NamedRow> HistoryOf(Harness& store, const std::string& dimension);

// A test that runs in every mode.
class InEveryMode : public testing::TestWithParam<Mode> {
 protected:
  Harness store_{GetParam()};
};

}  // namespace dimkey
