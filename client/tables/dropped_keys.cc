#include "client/tables/dropped_keys.h"

#include "core/column.h"
#include "core/schema.h"
#include "core/value.h"

namespace dimkey {

absl::Status DroppedKeys::ReadMisses(Client& client, const v1::Fact& fact, const IdSpeller& spell) {
  misses_.resize(fact.references_size());
  absl::flat_hash_map<std::string, uint32_t> loads;
  std::vector<bool> committed;
  std::string id;
  std::string key;
  const auto add = [&](const v1::GarbageRecord& record,
                       absl::flat_hash_map<string_view, Miss>& misses) {
    const auto [load, is_new] = loads.try_emplace(record.load_id(), loads.size());
    if (is_new) {
      v1::GetLoadRequest request;
      request.set_target(fact.name());
      request.set_load_id(record.load_id());
      ASSIGN_OR_RETURN(const v1::GetLoadResponse response, client.GetLoad(request));
      committed.push_back(response.has_report());
    }
    id.clear();
    key.clear();
    RowWriter id_writer(id);
    RowWriter key_writer(key);
    for (int i = 0; i < record.fact_id_size(); ++i) spell(i, record.fact_id(i), id_writer);
    for (const std::string& part : record.raw_value()) key_writer.Add(part);
    const auto found = misses.find(id);
    if (found == misses.end()) {
      misses[arena_.Copy(id)] = {arena_.Copy(key), load->second};
    } else if (found->second.load == load->second) {
      if (found->second.key != key) found->second.key.reset();
    } else if (committed[load->second] || !committed[found->second.load]) {
      // A load that failed has logged its misses too, but its facts never landed.
      found->second = {arena_.Copy(key), load->second};
    }
    return absl::OkStatus();
  };
  v1::ReadGarbageRequest request;
  request.set_fact(fact.name());
  return client.ReadGarbage(request, [&](const v1::ReadGarbageResponse& response) {
    for (const v1::GarbageRecord& record : response.records()) {
      if (record.fact_id_size() != fact.id_size()) continue;
      for (int i = 0; i < fact.references_size(); ++i) {
        const v1::Reference& reference = fact.references(i);
        if (reference.column() == record.reference() &&
            reference.dimension() == record.dimension()) {
          RETURN_IF_ERROR(add(record, misses_[i]));
        }
      }
    }
    return absl::OkStatus();
  });
}

std::optional<Row> DroppedKeys::OfMiss(int reference, Row id) const {
  if (misses_.empty()) return std::nullopt;
  const auto found = misses_[reference].find(id);
  return found != misses_[reference].end() ? found->second.key : std::nullopt;
}

absl::Status DroppedKeys::ReadVersions(Client& client, const std::string& dimension, size_t parts) {
  const auto [versions, is_new] = versions_.try_emplace(dimension);
  if (!is_new) return absl::OkStatus();
  const std::string beginning = FormatTime(kBeginningOfTime);
  const std::string end = FormatTime(kEndOfTime);
  std::string key;
  v1::ExportRequest request;
  request.set_dimension(dimension);
  return client.Export(request, [&, &own = versions->second](const v1::ExportResponse& response) {
    ASSIGN_OR_RETURN(const std::vector<ColumnView> columns,
                     ViewColumns(response.table().columns()));
    const size_t from = columns.size() - std::size(kAuditColumns);
    for (size_t row = 0; row < columns[0].size(); ++row) {
      if (columns[from][row] == beginning && columns[from + 1][row] == end) continue;
      key.clear();
      RowWriter writer(key);
      for (size_t i = 1; i <= parts; ++i) writer.Add(columns[i][row]);
      own[ParseInteger(columns[0][row]).value_or(kUnknownKey)] = arena_.Copy(key);
    }
    return absl::OkStatus();
  });
}

std::optional<Row> DroppedKeys::OfVersion(const std::string& dimension, SurrogateKey key) const {
  const auto& versions = versions_.at(dimension);
  const auto found = versions.find(key);
  return found != versions.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace dimkey
