// What the scripts cannot show of PostgreSQL: kills, open transactions, passwords and real data.
#include <csignal>
#include <random>
#include <thread>

#include "postgres/session.h"
#include "tests/harness.h"
#include "tests/postgres_server.h"

namespace dimkey {
namespace {

using testing::HasSubstr;

class Postgres : public testing::Test {
 protected:
  Postgres() {
    store_.Apply(R"(
dimensions: [{name: d, key: [{name: k}]}]
facts: [{name: f, references: [{column: d_key, dimension: d, from: [k]}]}])");
    store_.Upsert("d", MakeRows({"k"}, {{"good"}}));
  }

  // One in a hundred is unknown.
  void AddToSource(int first, int last) {
    database_.Sql(absl::StrCat("CREATE TABLE IF NOT EXISTS source (n int, k text, pad text);",
                               "INSERT INTO source SELECT n, CASE n % 100 WHEN 0 THEN 'bad' ELSE "
                               "'good' END, repeat('x', 150)"
                               " FROM generate_series(",
                               first, ", ", last, ") n"));
  }

  Texts LoadCommand(Texts more) {
    more.insert(more.begin(),
                {Program("dimkey"), "--server", store_.address(), "load", "f", database_.url(),
                 "--table", "source", "--out", database_.url(), "--out-table", "facts"});
    return more;
  }

  void AwaitSql(const std::string& query, const std::string& answer) {
    for (int i = 0; i < 2000 && database_.Sql(query) != answer; ++i)
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }

  PostgresServer database_;
  Harness store_{Mode::kIndexed};
};

// DIMKEY_KILLS asks for more rounds.
TEST_F(Postgres, AKilledLoadIsRunAgainAndNothingIsLostOrDoubled) {
  constexpr int kRows = 20'000;
  const int rounds =
      std::getenv("DIMKEY_KILLS") != nullptr ? std::stoi(std::getenv("DIMKEY_KILLS")) : 10;
  std::mt19937 random(1);
  std::chrono::steady_clock::duration whole{};
  int after_commit = 0;
  for (int round = 0; round < rounds; ++round) {
    SCOPED_TRACE(absl::StrCat("round ", round));
    database_.Sql("DROP TABLE IF EXISTS source");
    AddToSource(round * kRows + 1, (round + 1) * kRows);
    const Texts command = LoadCommand(round % 2 == 0 ? Texts{"--load-id", absl::StrCat(round)}
                                                     : Texts{"--delta-column", "n"});
    const std::string all = absl::StrCat((round + 1) * kRows, "|", (round + 1) * kRows, "\n");
    const std::string count = "SELECT count(*), count(DISTINCT n) FROM facts";
    if (round > 0) {
      Process killed(command);
      std::this_thread::sleep_for(whole * (random() % 130) / 100);
      killed.Wait(SIGKILL);
      after_commit += database_.Sql(count) == all ? 1 : 0;
    }
    const auto start = std::chrono::steady_clock::now();
    Process again(command);
    ASSERT_EQ(again.Wait(), 0) << again.output();
    if (round == 0) whole = std::chrono::steady_clock::now() - start;
    ASSERT_EQ(database_.Sql(count), all);
    ASSERT_EQ(Ok(store_.client().GetStatus()).garbage().next_offset(), (round + 1) * kRows / 100);
  }
  RecordProperty("kills_after_commit", after_commit);
}

TEST_F(Postgres, ALoadKilledDuringItsCommitIsRecordedByTheNext) {
  AddToSource(1, 1000);
  // The trigger holds the commit, of a load that has nothing else left to do, until we let go.
  database_.Sql(R"(
    CREATE TABLE facts (n int, k text, pad text, d_key bigint);
    CREATE TABLE held (n int);
    CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS
      'BEGIN PERFORM pg_advisory_lock(1); RETURN NULL; END';
    CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON held INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold();
    CREATE FUNCTION arm() RETURNS trigger LANGUAGE plpgsql AS
      'BEGIN SET CONSTRAINTS ALL DEFERRED; INSERT INTO held VALUES (1); RETURN NULL; END';
    CREATE CONSTRAINT TRIGGER arm AFTER INSERT ON facts INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.n = 1) EXECUTE FUNCTION arm())");
  auto holder = Ok(PgSession::Connect(database_.url()));
  Ok(holder->Run("SELECT pg_advisory_lock(1)"));
  Process killed(LoadCommand({"--delta-column", "n", "--load-id", "killed"}));
  AwaitSql("SELECT query FROM pg_stat_activity WHERE wait_event = 'advisory'", "COMMIT\n");
  killed.Wait(SIGKILL);
  holder.reset();

  AddToSource(1001, 1100);
  Process next(LoadCommand({"--delta-column", "n"}));
  ASSERT_EQ(next.Wait(), 0) << next.output();
  EXPECT_THAT(next.output(), HasSubstr("f: 100 facts"));
  EXPECT_EQ(database_.Sql("SELECT count(*), count(DISTINCT n) FROM facts"), "1100|1100\n");
  EXPECT_THAT(store_.Cli({"loads", "f"}).out, testing::ContainsRegex("killed .* 1,000 facts"));
  EXPECT_EQ(store_.Garbage().size(), 11);
}

TEST_F(Postgres, ASourceTransactionThatCommitsLateLosesNoRow) {
  database_.Sql("CREATE TABLE source (k text, at timestamptz DEFAULT now())");
  const auto slow = Ok(PgSession::Connect(database_.url()));
  Ok(slow->Run("BEGIN"));
  Ok(slow->Run("INSERT INTO source VALUES ('slow')"));
  database_.Sql("INSERT INTO source VALUES ('quick')");
  EXPECT_EQ(Process(LoadCommand({"--delta-column", "at"})).Wait(), 0);
  Ok(slow->Run("COMMIT"));
  EXPECT_EQ(Process(LoadCommand({"--delta-column", "at"})).Wait(), 0);
  EXPECT_EQ(database_.Sql("SELECT k FROM facts ORDER BY at"), "slow\nquick\n");
}

TEST_F(Postgres, LoadsAtOnceWithOneIdLandOnce) {
  AddToSource(1, 5000);
  std::vector<std::unique_ptr<Process>> loads(3);
  for (auto& load : loads) load = std::make_unique<Process>(LoadCommand({"--load-id", "same"}));
  for (auto& load : loads) EXPECT_EQ(load->Wait(), 0) << load->output();
  EXPECT_EQ(database_.Sql("SELECT count(*) FROM facts"), "5000\n");
}

TEST_F(Postgres, NoPasswordIsShownOrStored) {
  AddToSource(1, 100);
  const std::string secret = PostgresServer::kPassword;
  const std::string place = absl::StrCat("127.0.0.1:", database_.port());
  const std::string bare = absl::StrCat("postgresql://dimkey@", place, "/postgres");
  Process by_environment({"env", "PGPASSWORD=" + secret, Program("dimkey"), "--server",
                          store_.address(), "upsert", "d", bare, "--query", "SELECT 'x' k"});
  EXPECT_EQ(by_environment.Wait(), 0) << by_environment.output();
  std::string shown;
  for (const std::string& url :
       {database_.url(), absl::StrCat(bare, "?password=", secret), database_.url("missing"),
        absl::StrCat(bare, "?", secret), absl::StrCat("postgresql://dimkey:x@", secret, "@", place),
        absl::StrCat("postgresql://dimkey:x/", secret, "@", place),
        absl::StrCat("postgresql://dimkey:", secret, "%zz@", place),
        absl::StrCat("mysql://u:", secret, "@", place), "dbname=postgres password=" + secret}) {
    for (const Texts& command :
         std::vector<Texts>{{"load", "f", url, "--table", "source", "--out", url, "--out-table",
                             "facts", "--delta-column", "n"},
                            {"load", "f", "-", "--out", "-", "--rejects", url},
                            {"status", url},
                            {"export", url},
                            {"apply", url}}) {
      const CliResult result = store_.Cli(command, "k\ngood\n");
      absl::StrAppend(&shown, result.out, result.err);
    }
  }
  for (const Texts& command : std::vector<Texts>{{"loads"}, {"status"}, {"garbage", "--records"}})
    shown += store_.Cli(command).out;
  EXPECT_THAT(shown,
              HasSubstr(absl::StrCat("postgresql://", place, "/postgres/public.source line 100")));
  store_.Stop();
  for (const auto& file : std::filesystem::recursive_directory_iterator(store_.data())) {
    if (!file.is_regular_file()) continue;
    EXPECT_EQ(ReadFile(file.path()).find(secret), std::string::npos) << file.path();
  }
  EXPECT_THAT(shown + database_.Sql("SELECT encode(audit, 'escape') FROM dimkey_loads"),
              testing::Not(HasSubstr(secret)));
}

TEST_F(Postgres, TheRoutesAreRepairedOnceTheirAirportsArrive) {
  const auto data = PublicData("openflights");
  if (!data) GTEST_SKIP() << "the openflights files are not here; see DIMKEY_TEST_DATA";
  store_.Apply(kOpenflightsSchema);
  const auto run = [&](const Texts& command) {
    const CliResult result = store_.Cli(command);
    EXPECT_EQ(result.status, 0) << result.err;
    return result.err;
  };
  const Texts export_airports = {"export",        "airport",     "--out",
                                 database_.url(), "--out-table", "airport"};
  const std::string count = R"(
    SELECT count(*), sum((from_key = -1)::int + (to_key = -1)::int) FROM route
    JOIN airport a ON a.airport_key = from_key AND (from_key = -1 OR a.id::text = from_id)
    JOIN airport b ON b.airport_key = to_key AND (to_key = -1 OR b.id::text = to_id))";
  run({"upsert", "airport", *data + "airports.dat"});
  run(export_airports);
  run({"load", "route", *data + "routes.dat", "--out", database_.url(), "--out-table", "route"});
  EXPECT_EQ(database_.Sql(count), "67663|971\n");
  run({"upsert", "airport", *data + "airports-extended.dat"});
  run(export_airports);
  EXPECT_THAT(run({"repair", "route", database_.url(), "--out-table", "route"}),
              HasSubstr("from_key: 263 resolved, 0 restated, 220 still -1"));
  EXPECT_EQ(database_.Sql(count), "67663|441\n");
  EXPECT_THAT(run({"garbage"}), HasSubstr("441 open, 530 resolved"));
}

}  // namespace
}  // namespace dimkey
