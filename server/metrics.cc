#include "server/metrics.h"

#include <prometheus/gauge.h>

#include "core/display.h"

namespace dimkey {
namespace {

prometheus::Family<prometheus::Counter>& AddCounter(prometheus::Registry& registry,
                                                    const char* name, const char* help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
}

}  // namespace

Metrics::Metrics(const Store& store)
    : store_(store),
      lookups_(AddCounter(registry_, "dimkey_lookups_total", "Business keys looked up.")),
      misses_(AddCounter(registry_, "dimkey_misses_total", "Lookups logged as garbage.")),
      upserts_(
          AddCounter(registry_, "dimkey_upsert_outcomes_total", "What committed upserts did.")),
      failures_(AddCounter(registry_, "dimkey_request_failures_total", "Calls that failed.")) {
  auto& latency = prometheus::BuildHistogram()
                      .Name("dimkey_request_duration_seconds")
                      .Help("Time to handle a call, or one request of a ResolveStream.")
                      .Register(registry_);
  const prometheus::Histogram::BucketBoundaries buckets = {
      0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30, 300};
  const auto& service = *v1::GetStatusRequest::descriptor()->file()->service(0);
  for (int i = 0; i < service.method_count(); ++i) {
    const std::string name(service.method(i)->name());
    latency_[name] = &latency.Add({{"method", name}}, buckets);
  }
  Declare(store.catalog()->schema());
}

const Metrics::LookupCounters& Metrics::CountersFor(const std::string& dimension,
                                                    const std::string& fact,
                                                    const std::string& reference) {
  const std::lock_guard lock(mutex_);
  LookupCounters& counters = counters_[absl::StrCat(dimension, " ", fact, " ", reference)];
  if (counters.lookups != nullptr) return counters;
  std::map<std::string, std::string> labels = {
      {"dimension", dimension}, {"fact", fact}, {"reference", reference}};
  counters.lookups = &lookups_.Add(labels);
  for (int reason = 1; reason < v1::MissReason_ARRAYSIZE; ++reason) {
    labels["reason"] = ShortName(static_cast<v1::MissReason>(reason));
    counters.misses[reason] = &misses_.Add(labels);
  }
  return counters;
}

void Metrics::Declare(const v1::Schema& schema) {
  for (const v1::Dimension& dimension : schema.dimensions()) {
    CountersFor(dimension.name(), "", "");
    v1::Load nothing;
    nothing.set_target(dimension.name());
    CountUpsert(nothing);
  }
  for (const v1::Fact& fact : schema.facts()) {
    for (const v1::Reference& reference : fact.references()) {
      CountersFor(reference.dimension(), fact.name(), reference.column());
    }
  }
}

void Metrics::CountLookups(const std::string& fact, const v1::ResolvedKeys& result) {
  const LookupCounters& counters = CountersFor(result.dimension(), fact, result.column());
  counters.lookups->Increment(result.keys_size());
  std::array<int, v1::MissReason_ARRAYSIZE> misses{};
  for (const int reason : result.miss_reasons()) ++misses[reason];
  for (size_t reason = 1; reason < misses.size(); ++reason) {
    if (misses[reason] > 0) counters.misses[reason]->Increment(misses[reason]);
  }
}

void Metrics::CountUpsert(const v1::Load& load) {
  const google::protobuf::Descriptor& counts = *v1::LoadCounts::descriptor();
  for (int i = 0; i < counts.field_count(); ++i) {
    const auto* field = counts.field(i);
    if (field->number() == v1::LoadCounts::kRowsFieldNumber) continue;
    upserts_.Add({{"dimension", load.target()}, {"outcome", std::string(field->name())}})
        .Increment(
            static_cast<double>(v1::LoadCounts::GetReflection()->GetUInt64(load.counts(), field)));
  }
}

void Metrics::ObserveCall(string_view method, std::chrono::steady_clock::duration time,
                          const absl::Status& status) {
  latency_.at(method)->Observe(std::chrono::duration<double>(time).count());
  if (status.ok()) return;
  failures_
      .Add({{"method", std::string(method)}, {"code", absl::StatusCodeToString(status.code())}})
      .Increment();
}

std::vector<prometheus::MetricFamily> Metrics::Collect() const {
  // The store's own figures are read at each scrape.
  prometheus::Registry now;
  const v1::GetStatusResponse status = store_.Status();
  const auto gauge = [&](const char* name, const char* help) -> auto& {
    return prometheus::BuildGauge().Name(name).Help(help).Register(now);
  };
  const auto by_dimension = [&](const char* name, const char* help, auto value) {
    auto& family = gauge(name, help);
    for (const v1::DimensionStatus& d : status.dimensions()) {
      family.Add({{"dimension", d.name()}}).Set(static_cast<double>(std::invoke(value, d)));
    }
  };
  using Status = v1::DimensionStatus;
  by_dimension("dimkey_members", "Members of a dimension.", &Status::members);
  by_dimension("dimkey_inferred_members", "Placeholders that await their rows.", &Status::inferred);
  by_dimension("dimkey_index_bytes", "Memory of a key index; 0 if on disk.", &Status::index_bytes);
  const v1::GarbageLogStatus& garbage = status.garbage();
  gauge("dimkey_garbage_bytes", "Size of the garbage log.")
      .Add({})
      .Set(static_cast<double>(garbage.bytes()));
  AddCounter(now, "dimkey_garbage_trimmed_total",
             "Garbage records trimmed since the store was made.")
      .Add({})
      .Increment(static_cast<double>(garbage.first_offset()));

  std::vector<prometheus::MetricFamily> families = registry_.Collect();
  for (prometheus::MetricFamily& family : now.Collect()) families.push_back(std::move(family));
  return families;
}

}  // namespace dimkey
