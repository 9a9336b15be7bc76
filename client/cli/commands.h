// What each command does, given a client. They cannot tell an embedded service from a remote one.
#pragma once

#include <map>

#include "client/cli/console.h"
#include "client/cli/flags.h"
#include "client/client.h"
#include "client/tables/table_reader.h"

namespace dimkey {

struct Invocation {
  TableSource Source() const {
    return {flags.source,  console.streams().in, flags.read,
            flags.renames, flags.table,          flags.query};
  }
  // How many rows to show, or 0 for all.
  uint64_t Limit() const { return flags.limit.value_or(flags.json ? 0 : 50); }
  v1::LoadInfo Load() const;
  // Whether --follow was given and can be of use. Says so if it cannot.
  bool Follows() const;
  // The target dimension's business keys, as the flags have them, each split into its parts.
  absl::StatusOr<std::vector<std::vector<std::string>>> Keys() const;

  // Opens the store or connects at the first call, so that a command can check its input first.
  std::function<absl::StatusOr<Client*>()> connect;
  // Says about how many rows the load will send in all.
  std::function<void(uint64_t)> forecast;
  const Flags& flags;
  Console& console;
};

using Commands = std::map<std::string, absl::Status (*)(const Invocation&)>;

// Commands that change something.
absl::Status RunInit(const Invocation& run);
absl::Status RunApply(const Invocation& run);
absl::Status RunUpsert(const Invocation& run);  // And import.
absl::Status RunLoad(const Invocation& run);
absl::Status RunRepair(const Invocation& run);
absl::Status RunAlias(const Invocation& run);
absl::Status RunUndo(const Invocation& run);

// Commands that read dimensions.
absl::Status RunLookup(const Invocation& run);
absl::Status RunHistory(const Invocation& run);
absl::Status RunExport(const Invocation& run);

// Commands that report on the store.
absl::Status RunGarbage(const Invocation& run);
absl::Status RunLoads(const Invocation& run);
absl::Status RunSchema(const Invocation& run);
absl::Status RunStatus(const Invocation& run);

// The target, or else every dimension, and with `facts` every fact.
absl::StatusOr<std::vector<std::string>> Targets(const Invocation& run, Client& client, bool facts);

// "3 inserted, 1 new version", or for facts "customer_key: 2 unknown".
std::string DescribeCounts(const v1::Load& load);

// The dimension that has a load with this id: the target, or else the only one.
absl::StatusOr<std::string> DimensionOfLoad(const Invocation& run, const std::string& id);

}  // namespace dimkey
