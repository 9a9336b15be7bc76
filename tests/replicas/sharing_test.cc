// What replicas share, beyond what the tests that run in every mode show.
#include <csignal>
#include <future>

#include "tests/replicas/cluster.h"

namespace dimkey {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

TEST(Replicas, ApplyAndLogARetryOnceWhereverItLands) {
  Cluster cluster(3);
  cluster.StartAll();
  std::deque<Client> clients;
  for (int i = 0; i < 3; ++i) clients.emplace_back(cluster.address(i));
  for (int round = 0; round < 20; ++round) {
    const std::string id = absl::StrCat("load", round);
    v1::UpsertRequest upsert = Customers({{"C1", id}});
    upsert.mutable_options()->mutable_load()->set_id(id);
    std::vector<std::future<bool>> attempts;
    attempts.reserve(clients.size());
    for (Client& client : clients) {
      attempts.push_back(std::async(std::launch::async, [&] {
        Ok(client.Resolve(Sales(id, {{id, "stranger", ""}})));
        return Ok(client.Upsert(upsert)).report().repeated();
      }));
    }
    int repeats = 0;
    for (auto& attempt : attempts) repeats += attempt.get() ? 1 : 0;
    EXPECT_EQ(repeats, 2);
  }
  for (Client& client : clients) EXPECT_EQ(AllGarbage(client).size(), 2 * 20);

  // PostgreSQL commits, and the replica never hears of it.
  cluster.cable(0).LoseReplyTo("Tromso");
  EXPECT_TRUE(Ok(clients[0].Upsert(Customers({{"C2", "Tromso"}}))).report().repeated());
  cluster.cable(0).LoseReplyTo("outsider");
  Ok(clients[0].Resolve(Sales("unheard", {{"o", "outsider", ""}})));
  EXPECT_TRUE(cluster.cable(0).lost_reply());
  EXPECT_EQ(AllGarbage(clients[1]).size(), 2 * 21);
  EXPECT_EQ(cluster.Run(2, {"lookup", "customer", "C1", "C2"}), "20\n21\n");
}

TEST(Replicas, LetAFollowerGoOnFromItsCursorOnAnother) {
  Cluster cluster(2);
  cluster.StartAll();
  Client writer(cluster.addresses());
  Client follower(cluster.addresses());
  v1::ReadGarbageRequest request;
  request.set_follow(true);
  request.set_dimension("customer");
  Texts seen;
  const absl::Status ended = follower.ReadGarbage(request, [&](const auto& response) {
    for (const v1::GarbageRecord& record : response.records()) seen.push_back(record.value());
    if (seen.size() == 4) return absl::AbortedError("enough");
    if (!seen.empty() && response.records().empty()) return absl::OkStatus();
    const int next = static_cast<int>(seen.size());
    if (next > 0) {
      cluster.Stop(next % 2, SIGKILL);
      cluster.Wipe(next % 2);
    }
    Ok(writer.Resolve(Sales("", {{"o", absl::StrCat("X", next), "P"}})));
    if (next > 0) cluster.Start(next % 2);
    return absl::OkStatus();
  });
  EXPECT_THAT(ended, Fails(StatusCode::kAborted, "enough"));
  EXPECT_EQ(seen, (Texts{"X0", "X1", "X2", "X3"}));
}

TEST(Replicas, EraseFromPostgresAndFromEveryCache) {
  Cluster cluster(3);
  cluster.StartAll();
  Client client(cluster.address(0));
  Ok(client.Resolve(Sales("early", {{"1", "Zebulon", "P"}, {"2", "Keeper", "P"}})));
  cluster.Run(1, {"garbage", "customer", "--dismiss", "Zebulon"});
  cluster.Run(1, {"upsert", "customer", "-"}, "id,city\nZebulon,Xanadu\nKeeper,Oslo\n");
  cluster.Run(0, {"alias", "customer", "Zebbie", "Zebulon"});
  cluster.Run(2, {"garbage"});
  EXPECT_EQ(cluster.Stop(2, SIGTERM), 0);
  const Texts secrets = {"Zebulon", "Xanadu", "Zebbie"};
  for (const std::string& secret : secrets) {
    ASSERT_GT(cluster.RowsWith(secret), 0);
    ASSERT_FALSE(FilesWith(cluster.data(2), secret).empty());
  }

  cluster.Run(0, {"erase", "customer", "Zebulon"});
  for (const std::string& secret : secrets) {
    EXPECT_EQ(cluster.RowsWith(secret), 0) << secret;
    EXPECT_THAT(FilesWith(cluster.data(0), secret), IsEmpty());
  }
  EXPECT_GT(cluster.RowsWith("Keeper"), 0);
  cluster.Start(2);
  const std::string exported = cluster.Run(0, {"export", "customer"});
  for (int i = 1; i < 3; ++i) {
    EXPECT_EQ(cluster.Run(i, {"lookup", "customer", "Zebulon", "Zebbie", "Keeper"}), "-1\n-1\n2\n");
    EXPECT_EQ(cluster.Run(i, {"export", "customer"}), exported);
    EXPECT_THAT(cluster.Run(i, {"verify"}), HasSubstr("sound"));
    const int port = cluster.daemon(i).metrics_port();
    EXPECT_TRUE(Eventually([&] { return Metric(port, "dimkey_replica_erasures_pending") == 0; }));
    for (const std::string& secret : secrets) {
      EXPECT_THAT(FilesWith(cluster.data(i), secret), IsEmpty()) << secret;
    }
  }
}

TEST(Replicas, TrimPostgresWithTheGarbageLogAndKeepTheTotals) {
  Cluster cluster(2, {"--garbage-size", "200K"});
  cluster.StartAll();
  Client client(cluster.address(0));
  Ok(client.Resolve(Sales("first-load", {{"order-one", "stranger", ""}})));
  EXPECT_EQ(AllGarbage(client).size(), 2);
  cluster.Run(1, {"garbage"});
  cluster.Stop(1, SIGKILL);
  const std::vector<Texts> rows(200, {std::string(100, 'o'), "stranger", ""});
  for (int i = 0; i < 10; ++i) Ok(client.Resolve(Sales("", rows)));
  EXPECT_TRUE(Eventually([&] {
    Ok(client.Resolve(Sales("", rows)));
    return cluster.RowsWith("order-one") == 0;
  }));

  const std::string report = cluster.Run(0, {"garbage", "--json"});
  const uint64_t logged = Ok(client.GetStatus()).garbage().next_offset();
  EXPECT_THAT(report, HasSubstr(absl::StrCat("\"count\":", logged / 2)));
  for (const bool wiped : {false, true}) {
    if (wiped) cluster.Wipe(1);
    cluster.Start(1);
    EXPECT_EQ(cluster.Run(1, {"garbage", "--json"}), report);
    Client other(cluster.address(1));
    EXPECT_GT(AllGarbage(other).at(0).offset(), 2);
    cluster.Stop(1, SIGKILL);
  }
}

TEST(Replicas, FollowLargeLoadsAndChangesOfSchema) {
  Cluster cluster(2);
  cluster.StartAll();
  std::vector<Texts> rows;
  rows.reserve(40'000);
  for (int i = 0; i < 40'000; ++i) rows.push_back({absl::StrCat("c", i), std::string(900, 'x')});
  Ok(Client(cluster.address(0)).Upsert(Customers(rows)));
  EXPECT_EQ(cluster.Run(1, {"lookup", "customer", "c39999", "C7"}), "40000\n-1\n");

  std::string schema = kOpsSchema;
  schema.replace(schema.find("{name: id}"), 10, "{name: id, ignore: [case]}");
  schema.insert(schema.find("facts:"), "  - {name: store, key: [{name: code}]}\n");
  cluster.Run(1, {"apply", WriteFile(cluster.directory / "new.yaml", schema)});
  EXPECT_EQ(cluster.Run(0, {"lookup", "customer", "c39999", "C7"}), "40000\n8\n");
  EXPECT_THAT(cluster.Run(0, {"verify"}), HasSubstr("store: 0 members"));
  const int port = cluster.daemon(0).metrics_port();
  EXPECT_EQ(Metric(port, R"(dimkey_lookups_total{dimension="store",fact="",reference=""})"), 0);
  EXPECT_GT(Metric(port, R"(dimkey_index_bytes{dimension="customer"})"), 0);
  EXPECT_EQ(Metric(port, "dimkey_replica_lag_commits"), 0);
}

}  // namespace
}  // namespace dimkey
