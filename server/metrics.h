// The service's Prometheus metrics. Labels are names from the schema, never a key's value.
#pragma once

#include <prometheus/collectable.h>
#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <array>
#include <chrono>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "storage/store.h"

namespace dimkey {

// Thread-safe.
class Metrics : public prometheus::Collectable {
 public:
  explicit Metrics(const Store& store);

  // Makes the counters of everything that `schema` names exist, at zero.
  void Declare(const v1::Schema& schema);

  void CountLookups(const std::string& fact, const v1::ResolvedKeys& result);
  void CountUpsert(const v1::Load& load);
  // `method` is the name of one of the service's calls.
  void ObserveCall(string_view method, std::chrono::steady_clock::duration time,
                   const absl::Status& status);

  std::vector<prometheus::MetricFamily> Collect() const override;

 private:
  struct LookupCounters {
    prometheus::Counter* lookups = nullptr;
    std::array<prometheus::Counter*, v1::MissReason_ARRAYSIZE> misses{};
  };

  const LookupCounters& CountersFor(const std::string& dimension, const std::string& fact,
                                    const std::string& reference);

  const Store& store_;
  prometheus::Registry registry_;
  prometheus::Family<prometheus::Counter>& lookups_;
  prometheus::Family<prometheus::Counter>& misses_;
  prometheus::Family<prometheus::Counter>& upserts_;
  prometheus::Family<prometheus::Counter>& failures_;
  absl::flat_hash_map<std::string, prometheus::Histogram*> latency_;

  // Finding a series in its family locks and allocates, so each is found once.
  std::mutex mutex_;
  absl::node_hash_map<std::string, LookupCounters> counters_;
};

}  // namespace dimkey
