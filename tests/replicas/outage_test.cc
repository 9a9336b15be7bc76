// One thing fails at a time: PostgreSQL, the network, a replica.
#include <grpcpp/grpcpp.h>
#include <sys/stat.h>

#include <csignal>
#include <future>

#include "absl/strings/str_split.h"
#include "storage/store.h"
#include "tests/replicas/cluster.h"

namespace dimkey {
namespace {

using testing::HasSubstr;
using testing::Not;

bool IsReady(const std::string& address) {
  const std::string request = absl::StrCat("\n\x17", kServiceName);
  return CallRaw(PlainChannel(address), "/grpc.health.v1.Health/Check", request).value_or("") ==
         "\x08\x01";
}

TEST(Outage, OfPostgresFailsCallsUntilItIsBack) {
  const std::string health = absl::StrCat("127.0.0.1:", UnusedPort());
  Cluster cluster(1, {"--health-listen", health});
  cluster.StartAll();
  cluster.Run(0, {"upsert", "customer", "-"}, "id,city\nC1,Oslo\n");
  Client hasty(cluster.address(0), {.retry_for = {}});
  v1::LookupRequest lookup = MakeLookup("customer", {"C1"});
  for (const bool crash : {true, false}) {
    crash ? cluster.postgres.Crash() : cluster.cable(0).SetCut(true);
    EXPECT_THAT(hasty.Lookup(lookup), Fails(StatusCode::kUnavailable, "PostgreSQL"));
    EXPECT_THAT(hasty.Upsert(Customers({{"C2", "Rome"}})), Fails(StatusCode::kUnavailable, ""));
    EXPECT_TRUE(Eventually([&] { return !IsReady(health); }));
    EXPECT_EQ(Metric(cluster.daemon(0).metrics_port(), "dimkey_postgres_up"), 0);
    auto waiting = std::async(std::launch::async, [&] {
      return cluster.Run(0, {"lookup", "customer", "C1", "C2"});
    });
    crash ? cluster.postgres.Start() : cluster.cable(0).SetCut(false);
    EXPECT_EQ(waiting.get(), "1\n-1\n");
    EXPECT_TRUE(Eventually([&] { return IsReady(health); }));
  }
  EXPECT_THAT(cluster.daemon(0).output(), Not(HasSubstr(PostgresServer::kPassword)));

  cluster.Stop(0, SIGKILL);
  cluster.Wipe(0);
  cluster.postgres.Crash();
  Process late({Program("dimkeyd"), "--data", cluster.data(0), "--listen", cluster.address(0),
                "--metrics-listen", "127.0.0.1:0", "--health-listen", health, "--postgres",
                cluster.postgres.url()});
  late.AwaitOutput("waiting_for_postgres");
  EXPECT_FALSE(IsReady(health));
  cluster.postgres.Start();
  EXPECT_TRUE(Eventually([&] { return IsReady(health); }));
  EXPECT_EQ(cluster.Run(0, {"lookup", "customer", "C1"}), "1\n");
}

TEST(Outage, OfALockHolderFreesTheLockButASlowHolderKeepsIt) {
  Cluster cluster(1);
  cluster.StartAll();
  Cable cable(cluster.postgres.port());
  StoreOptions options;
  options.directory = cluster.directory / "holder";
  options.postgres.url = absl::StrCat(cluster.postgres.url(), "?port=", cable.port());
  options.postgres.timeout = std::chrono::seconds(2);
  const auto store = Ok(Store::Open(options));
  Dimension::Writer writer = Ok(Ok(store->catalog()->FindDimension("customer"))->Write(0));
  ChangeSet changes(writer.view, store->database(), v1::LOAD_KIND_UPSERT, {});
  changes.NewKey();

  auto waiting = std::async(std::launch::async, [&] {
    return cluster.Run(0, {"upsert", "customer", "-"}, "id,city\nC1,Oslo\n");
  });
  EXPECT_EQ(waiting.wait_for(std::chrono::seconds(3)), std::future_status::timeout);
  EXPECT_EQ(cluster.Run(0, {"lookup", "customer", "C1"}), "-1\n");
  cable.SetCut(true);
  waiting.get();
  cable.SetCut(false);
  EXPECT_THAT(Dimension::Commit(writer, changes), Fails(StatusCode::kUnavailable, "PostgreSQL"));
  EXPECT_EQ(cluster.Run(0, {"lookup", "customer", "C1"}), "1\n");

  // A holder that PostgreSQL's own timeouts do not end.
  const auto stuck = Ok(PgSession::Connect(cluster.postgres.url()));
  Ok(stuck->Run("SELECT pg_advisory_lock('dimkey_streams'::regclass::oid::int, 1)"));
  cluster.Run(0, {"upsert", "customer", "-"}, "id,city\nC2,Rome\n");
  EXPECT_FALSE(stuck->Run("SELECT").ok());
}

// Copies the tables, or puts the copies back, as a restore or a lagging standby would.
void CopyTables(Cluster& cluster, bool back) {
  std::string sql = back ? "" : "CREATE SCHEMA saved;";
  for (const char* table : {"dimkey_store", "dimkey_streams", "dimkey_log", "dimkey_checkpoints"}) {
    sql +=
        back ? absl::StrCat("DELETE FROM ", table, "; INSERT INTO ", table, " TABLE saved.", table)
             : absl::StrCat("CREATE TABLE saved.", table, " AS TABLE ", table);
    sql += ";";
  }
  cluster.postgres.Sql(sql);
}

TEST(Outage, ThatLosesCommitsStopsEveryReplicaUntilARecovery) {
  Cluster cluster(2);
  cluster.StartAll();
  cluster.Run(1, {"upsert", "customer", "-"}, "id,city\nC1,Oslo\n");
  CopyTables(cluster, false);
  // Replica 1 never sees the commit that is lost.
  cluster.cable(1).SetCut(true);
  cluster.Run(0, {"upsert", "customer", "-"}, "id,city\nC2,Rome\n");
  cluster.cable(0).SetCut(true);
  CopyTables(cluster, true);
  cluster.postgres.Crash();
  cluster.postgres.Start();
  cluster.cable(1).SetCut(false);
  cluster.Run(1, {"status"});
  auto reissue = std::async(std::launch::async, [&] {
    return Client(cluster.address(1), {.retry_for = {}}).Upsert(Customers({{"C3", "Bern"}}));
  });
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  cluster.cable(0).SetCut(false);
  EXPECT_FALSE(reissue.get().ok());
  for (int i = 0; i < 2; ++i) {
    EXPECT_THAT(cluster.daemon(i).AwaitOutput("store_lost"), HasSubstr("has lost commits"));
    EXPECT_EQ(cluster.Stop(i, 0), 1);
  }
  cluster.Wipe(1);
  EXPECT_THAT(cluster.Refusal(1), HasSubstr("halted"));

  cluster.Wipe(1);
  Succeeds({"recover", "--postgres", cluster.postgres.url(), "--data", cluster.data(1)});
  EXPECT_THAT(cluster.Refusal(0), HasSubstr("empty --data"));
  cluster.Start(1);
  EXPECT_THAT(Client(cluster.address(1)).Upsert(Customers({{"C3", "Bern"}})),
              Fails(StatusCode::kFailedPrecondition, "dimkey resume"));
  cluster.Run(1, {"resume", "--highest", "customer=2"});
  cluster.Run(1, {"upsert", "customer", "-"}, "id,city\nC3,Bern\n");
  EXPECT_EQ(cluster.Run(1, {"lookup", "customer", "C1", "C2", "C3"}), "1\n-1\n3\n");
}

TEST(Outage, ThatLostCommitsIsNoticedAfterOthersHaveGoneOn) {
  Cluster cluster(1);
  cluster.StartAll();
  CopyTables(cluster, false);
  cluster.Run(0, {"upsert", "customer", "-"}, "id,city\nC1,Oslo\n");
  cluster.Stop(0, SIGKILL);
  const std::string saved = cluster.directory / "saved";
  std::filesystem::rename(cluster.data(0), saved);
  CopyTables(cluster, true);
  cluster.Start(0);
  // The same number of commits, more of them, and more behind a checkpoint.
  for (const Texts& step : {Texts{"upsert", "customer", "-"}, Texts{"upsert", "customer", "-"},
                            Texts{"erase", "customer", "C9"}}) {
    cluster.Run(0, step, "id,city\nC9,Rome\n");
    cluster.Stop(0, SIGKILL);
    cluster.Wipe(0);
    std::filesystem::copy(saved, cluster.data(0), std::filesystem::copy_options::recursive);
    EXPECT_THAT(cluster.Refusal(0), HasSubstr("PostgreSQL has another"));
    cluster.postgres.Sql("UPDATE dimkey_store SET halted = ''");
    cluster.Wipe(0);
    cluster.Start(0);
  }
}

TEST(Outage, OfOneReplicaMovesItsShareOfCallsToTheOthers) {
  Cluster cluster(3);
  cluster.StartAll();
  Client client(cluster.addresses());
  const auto share = [&](int i) {
    return Metric(cluster.daemon(i).metrics_port(),
                  R"(dimkey_lookups_total{dimension="day",fact="",reference=""})");
  };
  const auto look_up = [&] { Ok(client.Lookup(MakeLookup("day", {"2024-01-01"}))); };
  EXPECT_TRUE(Eventually([&] {
    look_up();
    return share(0) > 0 && share(1) > 0 && share(2) > 0;
  }));
  cluster.Stop(0, SIGKILL);
  cluster.cable(1).SetCut(true);
  const double before = *share(2);
  for (int i = 0; i < 10; ++i) look_up();
  EXPECT_EQ(share(2), before + 10);
}

// Loads sales through a pipe, and calls `meanwhile` with 0, 1 and 2 while they flow.
std::string LoadSales(const std::string& server, const std::string& out, int rows,
                      const std::function<void(int)>& meanwhile) {
  std::string customers = "id,city\n";
  std::string products = "sku\n";
  for (int i = 0; i < 990; ++i) absl::StrAppend(&customers, "C", i, ",Oslo\n");
  for (int i = 0; i < 77; ++i) absl::StrAppend(&products, "P", i, "\n");
  Succeeds({"upsert", "customer", "-", "--server", server}, customers);
  Succeeds({"upsert", "product", "-", "--server", server}, products);
  const std::string pipe = out + ".in";
  if (mkfifo(pipe.c_str(), 0600) != 0) throw std::runtime_error("cannot make " + pipe);
  std::signal(SIGPIPE, SIG_IGN);
  Process load({Program("dimkey"), "load", "sales", pipe, "--out", out, "--server", server});
  FILE* const in = std::fopen(pipe.c_str(), "we");  // No replica may inherit it.
  std::fputs("order,id,sku\n", in);
  for (int quarter = 0; quarter < 4; ++quarter) {
    std::string text;
    for (int64_t i = rows / 4 * int64_t{quarter}; i < rows / 4 * int64_t{quarter + 1}; ++i) {
      absl::StrAppend(&text, i, ",C", i * 7 % 1000, ",P", i % 77, "\n");
    }
    const size_t half = text.size() / 2;
    std::fwrite(text.data(), 1, half, in);
    const auto rest = std::async(std::launch::async, [&] { std::fputs(&text[half], in); });
    if (quarter < 3) meanwhile(quarter);
  }
  std::fclose(in);
  EXPECT_EQ(load.Wait(), 0) << load.output();
  Texts counts;
  const std::string report = Succeeds({"garbage", "--json", "--server", server}).out;
  for (const string_view line : absl::StrSplit(report, '\n', absl::SkipEmpty())) {
    const size_t at = line.find("\"count\"");
    counts.emplace_back(line.substr(at, line.find_first_of(",}", at) - at));
  }
  EXPECT_EQ(counts, Texts(10, absl::StrCat("\"count\":", rows / 1000)));
  return ReadFile(out);
}

// DIMKEY_ROLLING_ROWS, a multiple of 4,000, sets the size.
TEST(Outage, OfEachReplicaInTurnLeavesAFactLoadUnchanged) {
  const int rows = Setting("DIMKEY_ROLLING_ROWS", 800'000);
  Cluster cluster(3);
  const LocalServer single(cluster.directory / "single");
  const std::string calm =
      LoadSales(single.address(), cluster.directory / "calm", rows, [](int) {});
  cluster.StartAll();
  const std::string rolled =
      LoadSales(cluster.addresses(), cluster.directory / "rolled", rows, [&](int i) {
        EXPECT_EQ(cluster.Stop(i, i == 1 ? SIGKILL : SIGTERM), i == 1 ? 128 + SIGKILL : 0);
        if (i != 0) cluster.Wipe(i);
        cluster.Start(i);
      });
  EXPECT_EQ(std::count(rolled.begin(), rolled.end(), '\n'), rows + 1);
  EXPECT_TRUE(rolled == calm);
}

}  // namespace
}  // namespace dimkey
