// Upserts and fact batches race through three replicas while everything around them fails. Every
// answer is recorded, and then compared with what one server would have said.
#include <csignal>
#include <mutex>
#include <random>

#include "tests/replicas/cluster.h"

namespace dimkey {
namespace {

class Recording {
 public:
  // Every row makes a version: of a new member, or of one that all loads share.
  void Upsert(std::deque<Client>& replicas, std::mt19937& random) {
    std::unique_lock lock(mutex_);
    const std::string id = absl::StrCat("u", upserts_.size());
    Texts& members = upserts_[id] = {absl::StrCat("shared", random() % 4), id};
    v1::UpsertRequest request = Customers({{members[0], id}, {members[1], id}});
    lock.unlock();
    request.mutable_options()->mutable_load()->set_id(id);
    const auto response = Insist(replicas, random, [&](Client& c) { return c.Upsert(request); });
    const uint64_t revision = response.report().load().revision();
    lock.lock();
    if (!by_revision_.emplace(revision, id).second) Problem("two loads have revision ", revision);
    told_ = std::max(told_, revision);
  }

  void Resolve(std::deque<Client>& replicas, std::mt19937& random) {
    std::unique_lock lock(mutex_);
    Batch batch{absl::StrCat("f", ++batches_begun_), told_};
    const size_t latest = upserts_.size();
    lock.unlock();
    for (size_t i = 0; i < 6; ++i) {
      const std::string customer = i == 0  ? "stranger"
                                   : i < 3 ? absl::StrCat("shared", random() % 4)
                                           : absl::StrCat("u", latest - (i - 3));
      batch.rows.push_back(
          {absl::StrCat(batch.id, "-", i), customer, absl::StrCat("p", latest + random() % 3)});
    }
    const v1::ResolveRequest request = Sales(batch.id, batch.rows);
    batch.reply = Insist(replicas, random, [&](Client& c) { return c.Resolve(request); });
    lock.lock();
    told_ = std::max(told_, batch.reply.references(0).revision());
    batches_.push_back(std::move(batch));
  }

  size_t answers() {
    const std::lock_guard lock(mutex_);
    return batches_.size() + by_revision_.size();
  }

  // REQUIRES: every call has ended.
  Texts Check(Cluster& cluster, int replica) {
    // The model: one counter, and each member's keys by the revision that gave them.
    SurrogateKey highest = 0;
    std::map<std::string, std::map<uint64_t, SurrogateKey>> model;
    std::map<std::string, Texts> versions;
    for (const auto& [revision, id] : by_revision_) {
      for (const std::string& member : upserts_[id]) {
        model[member][revision] = ++highest;
        versions[absl::StrCat(highest)] = {member, id};
      }
    }
    std::map<std::string, Texts> exported;
    for (NamedRow& row : ParseCsv(cluster.Run(replica, {"export", "customer"}))) {
      if (row["customer_key"] != "-1") exported[row["customer_key"]] = {row["id"], row["city"]};
    }
    if (exported != versions) Problem("the customers are not those that were acknowledged");
    std::map<std::string, std::string> products;
    std::set<std::string> product_keys;
    for (NamedRow& row : ParseCsv(cluster.Run(replica, {"export", "product"}))) {
      if (!products.emplace(row["sku"], row["product_key"]).second ||
          !product_keys.insert(row["product_key"]).second) {
        Problem("product ", row["sku"], " was inferred twice, or shares its key");
      }
    }
    Client client(cluster.address(replica));
    std::map<Texts, int> logged;
    uint64_t offset = 0;
    for (const v1::GarbageRecord& record : AllGarbage(client)) {
      if (record.offset() != offset++) Problem("the garbage log has a hole");
      if (++logged[{record.fact_id(0), record.dimension()}] > 1) Problem("a miss is logged twice");
    }

    for (const Batch& batch : batches_) {
      const v1::ResolvedKeys& customers = batch.reply.references(0);
      if (customers.revision() < batch.must_see) Problem(batch.id, " got a stale answer");
      for (int i = 0; i < std::ssize(batch.rows); ++i) {
        const auto& keys = model[batch.rows[i][1]];
        const auto later = keys.upper_bound(customers.revision());
        const SurrogateKey right = later == keys.begin() ? kUnknownKey : std::prev(later)->second;
        if (customers.keys(i) != right) Problem(batch.id, " got a wrong customer");
        if (absl::StrCat(batch.reply.references(1).keys(i)) != products[batch.rows[i][2]]) {
          Problem(batch.id, " got a wrong product");
        }
      }
      for (const v1::ResolvedKeys& result : batch.reply.references()) {
        for (const uint32_t row : result.miss_rows()) {
          if (!logged.contains({batch.rows[row][0], result.dimension()})) Problem("a miss is lost");
        }
      }
    }
    cluster.Run(replica, {"verify"});
    return std::exchange(problems_, {});
  }

 private:
  struct Batch {
    std::string id;
    uint64_t must_see;  // Somebody had been told of this revision before the batch began.
    std::vector<Texts> rows{};
    v1::ResolveResponse reply{};
  };

  // Sends the same request to one replica after another, until one answers.
  template <typename Call>
  static auto Insist(std::deque<Client>& replicas, std::mt19937& random, Call call) ->
      typename std::invoke_result_t<Call, Client&>::value_type {
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
      auto result = call(replicas[random() % replicas.size()]);
      if (!absl::IsUnavailable(result.status()) && !absl::IsDeadlineExceeded(result.status()) &&
          !absl::IsCancelled(result.status())) {
        return Ok(std::move(result));
      }
    }
  }

  template <typename... Parts>
  void Problem(const Parts&... parts) {
    if (problems_.size() < 20) problems_.push_back(absl::StrCat(parts...));
  }

  std::mutex mutex_;
  std::map<std::string, Texts> upserts_;
  std::map<uint64_t, std::string> by_revision_;
  uint64_t told_ = 0;
  int batches_begun_ = 0;
  std::vector<Batch> batches_;
  Texts problems_;
};

// DIMKEY_CHAOS_ROUNDS and DIMKEY_CHAOS_SEED make it longer and different.
TEST(Chaos, LeavesAHistoryThatOneServerCouldHaveGiven) {
  const int seed = Setting("DIMKEY_CHAOS_SEED", 1);
  std::mt19937 random(seed);
  Cluster cluster(3);
  cluster.StartAll();
  Recording history;
  std::vector<std::jthread> callers;
  callers.reserve(6);
  for (int i = 0; i < 6; ++i) {
    callers.emplace_back([&, i, own_seed = random()](const std::stop_token& stop) {
      std::mt19937 own(own_seed);
      const auto patience = std::chrono::milliseconds(700);
      std::deque<Client> replicas;
      for (int r = 0; r < cluster.size(); ++r) {
        replicas.emplace_back(cluster.address(r), ClientOptions{patience, patience, {}});
      }
      while (!stop.stop_requested()) {
        i < 2 ? history.Upsert(replicas, own) : history.Resolve(replicas, own);
        std::this_thread::sleep_for(std::chrono::milliseconds(own() % 20));
      }
    });
  }
  const auto progress = [&] {
    const size_t before = history.answers();
    EXPECT_TRUE(Eventually([&] { return history.answers() > before + 20; }));
  };

  for (int round = 0; round < Setting("DIMKEY_CHAOS_ROUNDS", 1) && !HasFailure(); ++round) {
    for (const char* const name : {"kill", "freeze", "wipe", "cut", "lose replies", "postgres"}) {
      const string_view fault = name;
      SCOPED_TRACE(fault);
      const int victim = static_cast<int>(random() % 3);
      progress();
      if (fault == "kill" || fault == "wipe") {
        cluster.Stop(victim, SIGKILL);
        if (fault == "wipe") cluster.Wipe(victim);
        progress();
        cluster.Start(victim);
      } else if (fault == "freeze") {
        cluster.daemon(victim).Freeze();
        progress();
        cluster.daemon(victim).Signal(SIGCONT);
      } else if (fault == "cut") {
        cluster.cable(victim).SetCut(true);
        progress();
        cluster.cable(victim).SetCut(false);
      } else if (fault == "lose replies") {
        for (const char* text : {"shared", "stranger"}) {
          cluster.cable(victim).LoseReplyTo(text);
          EXPECT_TRUE(Eventually([&] { return cluster.cable(victim).lost_reply(); }));
        }
      } else {
        cluster.postgres.Crash();
        cluster.postgres.Start();
      }
    }
  }
  progress();
  callers.clear();
  for (int i = 0; i < cluster.size(); ++i) {
    EXPECT_THAT(history.Check(cluster, i), testing::IsEmpty()) << "DIMKEY_CHAOS_SEED=" << seed;
  }
  RecordProperty("answers", static_cast<int>(history.answers()));
}

}  // namespace
}  // namespace dimkey
