#include "tests/ops/workload.h"

namespace dimkey {

void Workload::Start(const std::string& address) {
  answers_ = 0;
  for (const auto step :
       {&Workload::Upsert, &Workload::Upsert, &Workload::Resolve, &Workload::Resolve}) {
    threads_.emplace_back([this, step, address, seed = random_()] {
      std::mt19937 random(seed);
      Client client(address, {.retry_for = {}});
      while ((this->*step)(client, random)) ++answers_;
    });
  }
}

void Workload::Join() {
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

void Workload::Saw(const std::string& dimension, SurrogateKey key, const Version& version) {
  Version& known = keys_.try_emplace({dimension, key}, version).first->second;
  if (known.city.empty()) known.city = version.city;
  if (known.member != version.member || (!version.city.empty() && known.city != version.city)) {
    problems_.push_back(absl::StrCat(dimension, " key ", key, " was issued twice"));
  }
}

// Every row makes a version: of a new member, or of one that all loads share.
bool Workload::Upsert(Client& client, std::mt19937& random) {
  const bool ingested = random() % 25 == 0;
  const int count = ingested ? 5 : 2 + static_cast<int>(random() % 10);
  std::unique_lock lock(mutex_);
  const std::string id = absl::StrCat("u", upserts_.size());
  upserts_[id].rows = count;
  lock.unlock();
  std::vector<Texts> rows = {{absl::StrCat("shared-", random() % 4), id}};
  for (int i = 1; i < count; ++i)
    rows.push_back({absl::StrCat(id, "-", i), id + std::string(ingested ? 550'000 : 0, '.')});
  v1::UpsertRequest request = Customers(rows);
  request.mutable_options()->mutable_load()->set_id(id);
  const bool acknowledged = client.Upsert(request).ok();
  lock.lock();
  return upserts_[id].acknowledged = acknowledged;
}

// Asks for the members of loads that may be running, for some that never come, and for products,
// which are inferred.
bool Workload::Resolve(Client& client, std::mt19937& random) {
  std::unique_lock lock(mutex_);
  const std::string id = absl::StrCat("f", lookups_.size());
  const int latest = static_cast<int>(upserts_.size());
  constexpr int kStrangers = 3;
  lookups_[id].rows = kStrangers;
  lock.unlock();
  std::vector<Texts> rows;
  rows.reserve(size_t{2} * kStrangers);
  for (int i = 0; i < 2 * kStrangers; ++i) {
    rows.push_back(
        {absl::StrCat(id, "-", i),
         i < kStrangers ? "stranger" : absl::StrCat("u", latest + kStrangers - i - 1, "-1"),
         absl::StrCat("p", random() % (4 * latest + 1))});
  }
  v1::ResolveRequest request;
  request.set_fact("sales");
  request.mutable_batch()->mutable_load()->set_id(id);
  *request.mutable_columns() = MakeRows({"order", "id", "sku"}, rows).columns();
  const absl::StatusOr<v1::ResolveResponse> response = client.Resolve(request);
  if (!response.ok()) return false;
  lock.lock();
  for (int r = 0; r < 2; ++r) {
    const v1::ResolvedKeys& result = response->references(r);
    for (int i = 0; i < result.keys_size(); ++i) {
      if (result.keys(i) != kUnknownKey) Saw(result.dimension(), result.keys(i), {rows[i][r + 1]});
    }
  }
  return lookups_[id].acknowledged = true;
}

void Workload::CheckAttempts(const char* what, std::map<std::string, Attempt>& attempts,
                             std::map<std::string, int> found) {
  for (auto& [id, attempt] : attempts) {
    if (found[id] == 0 && attempt.acknowledged)
      problems_.push_back(absl::StrCat(what, id, " is lost"));
    if (found[id] != 0 && found[id] != attempt.rows) {
      problems_.push_back(absl::StrCat(what, id, " has ", found[id], " rows of ", attempt.rows));
    }
    attempt.acknowledged = found[id] != 0;
  }
}

Texts Workload::Check(Client& client) {
  std::map<std::string, int> versions;
  size_t exported = 0;
  for (const std::string dimension : {"customer", "product"}) {
    v1::VerifyRequest verify;
    verify.set_dimension(dimension);
    const v1::VerifyResponse verified = Ok(client.Verify(verify));
    problems_.insert(problems_.end(), verified.problems().begin(), verified.problems().end());
    v1::ExportRequest request;
    request.set_dimension(dimension);
    Ok(client.Export(request, [&](const v1::ExportResponse& response) {
      const std::vector<ColumnView> columns = Ok(ViewColumns(response.table().columns()));
      for (size_t i = 0; i < columns[0].size(); ++i) {
        if (columns[0][i] == "-1") continue;
        const std::string load(
            dimension == "customer" ? columns[2][i].substr(0, columns[2][i].find('.')) : "");
        Saw(dimension, std::stoll(std::string(columns[0][i])), {std::string(columns[1][i]), load});
        ++versions[load];
        ++exported;
      }
      return absl::OkStatus();
    }));
  }
  if (exported != keys_.size()) problems_.push_back(absl::StrCat("a key that was seen is lost"));
  CheckAttempts("upsert ", upserts_, versions);

  std::map<std::string, int> misses;
  uint64_t offset = 0;
  Ok(client.ReadGarbage({}, [&](const v1::ReadGarbageResponse& response) {
    for (const v1::GarbageRecord& record : response.records()) {
      if (record.offset() != offset++) problems_.emplace_back("the garbage log has a hole");
      if (record.value() == "stranger") ++misses[record.load_id()];
    }
    return absl::OkStatus();
  }));
  CheckAttempts("the garbage of ", lookups_, misses);
  return std::exchange(problems_, {});
}

}  // namespace dimkey
