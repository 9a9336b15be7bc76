// The real programs: signals, ports, locks, metrics, restarts and memory.
#include <google/protobuf/util/json_util.h>

#include <csignal>
#include <fstream>
#include <future>
#include <nlohmann/json.hpp>
#include <random>
#include <regex>
#include <thread>

#include "absl/strings/str_split.h"
#include "tests/ops/support.h"

namespace dimkey {
namespace {

using testing::HasSubstr;

const std::string kShop = DIMKEY_SOURCE_DIR "/examples/shop/";

class Dimkeyd : public testing::Test {
 protected:
  Dimkeyd() {
    Start("127.0.0.1:0");
    EXPECT_EQ(Remote({"upsert", "customer", kShop + "customers.csv"}).status, 0);
  }

  void Start(const std::string& listen) {
    daemon_.emplace(directory_ / "data", Texts{"--schema", kShop + "schema.yaml"}, listen);
  }

  CliResult Remote(Texts arguments) {
    arguments.insert(arguments.end(), {"--server", daemon_->address()});
    return RunCommand(arguments);
  }

  TempDir directory_;
  std::optional<Daemon> daemon_;
};

TEST_F(Dimkeyd, CountsFromZero) {
  const std::string misses =
      R"(dimkey_misses_total{dimension="customer",fact="sales",reason="unknown",reference="customer_key"} )";
  const std::string lookups =
      R"(dimkey_lookups_total{dimension="customer",fact="sales",reference="customer_key"} )";
  EXPECT_THAT(Scrape(daemon_->metrics_port()),
              testing::AllOf(HasSubstr(misses + "0"), HasSubstr(lookups + "0")));
  for (int repeat = 0; repeat < 2; ++repeat)
    Remote({"load", "sales", kShop + "sales.csv", "--out", "-", "--load-id", "x"});
  Remote({"lookup", "customer", "C17"});
  const std::string metrics = Scrape(daemon_->metrics_port());
  for (const std::string& line :
       Texts{misses + "2", lookups + "7",
             R"(dimkey_lookups_total{dimension="customer",fact="",reference=""} 0)",
             R"(dimkey_upsert_outcomes_total{dimension="customer",outcome="inserted"} 3)",
             R"(dimkey_request_duration_seconds_count{method="Resolve"} 2)",
             "dimkey_garbage_trimmed_total 0"}) {
    EXPECT_THAT(metrics, HasSubstr(line + "\n"));
  }
  EXPECT_THAT(metrics, testing::Not(HasSubstr("C99")));
}

TEST_F(Dimkeyd, GaugesFollowTheStore) {
  const auto metric = [&](const std::string& series) {
    return Metric(daemon_->metrics_port(), series);
  };
  const std::string values = R"(dimkey_garbage_open_values{dimension="customer"})";
  const std::string records = R"(dimkey_garbage_open_records{dimension="customer"})";
  const std::string loaded = R"(dimkey_last_load_timestamp_seconds{dimension="customer"})";
  EXPECT_TRUE(Eventually([&] { return metric(values) == 0; }));
  Ok(Client(daemon_->address()).Lookup(MakeLookup("customer", {"X", "X", "X", "Y", "Y"})));
  EXPECT_TRUE(Eventually([&] { return metric(values) == 2 && metric(records) == 5; }));
  const int64_t upserted =
      Ok(Client(daemon_->address()).GetStatus()).dimensions(0).last_change().seconds();
  Remote({"alias", "customer", "X", "C17"});
  EXPECT_TRUE(Eventually([&] { return metric(values) == 1 && metric(records) == 2; }));

  Start("127.0.0.1:0");
  const v1::DimensionStatus customer = Ok(Client(daemon_->address()).GetStatus()).dimensions(0);
  EXPECT_LT(FromTimestamp(customer.last_load()), FromTimestamp(customer.last_change()));
  EXPECT_EQ(metric(loaded), upserted);
  EXPECT_EQ(metric(R"(dimkey_last_load_timestamp_seconds{dimension="product"})"), std::nullopt);
  EXPECT_EQ(metric(R"(dimkey_keys_held{dimension="customer"})"), 0);
  EXPECT_EQ(metric(R"(dimkey_request_failures_total{code="DATA_LOSS",method="Lookup"})"), 0);
  EXPECT_EQ(metric("dimkey_cache_limit_bytes"), 2.0 * (1 << 30));
  EXPECT_GT(metric("dimkey_storage_bytes"), 1000);
  EXPECT_GT(metric("dimkey_disk_free_bytes"), 0);
  EXPECT_EQ(metric("dimkey_tls_certificate_expiry_timestamp_seconds"), std::nullopt);
}

TEST_F(Dimkeyd, AnswersHealthReflectionAndTheReadmesRequest) {
  const auto ask = [&](const std::string& method, const std::string& bytes) {
    return Ok(CallRaw(PlainChannel(daemon_->address()), method, bytes));
  };
  EXPECT_EQ(ask("/grpc.health.v1.Health/Check", ""), "\x08\x01");
  EXPECT_THAT(ask("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", "\x3a\x01*"),
              HasSubstr("dimkey.v1.DimkeyService"));
  const std::string readme = ReadFile(DIMKEY_SOURCE_DIR "/README.md");
  std::smatch call;
  ASSERT_TRUE(std::regex_search(
      readme, call, std::regex(R"(grpcurl -plaintext -d '([^']*)'[\s\\]+127.0.0.1:7411 (\S+))")));
  v1::LookupRequest request;
  ASSERT_TRUE(google::protobuf::util::JsonStringToMessage(call.str(1), &request).ok());
  v1::LookupResponse response;
  ASSERT_TRUE(
      response.ParseFromString(ask(absl::StrCat("/", call.str(2)), request.SerializeAsString())));
  EXPECT_THAT(response.result().keys(), testing::ElementsAre(1, -1));
}

TEST_F(Dimkeyd, SharesNeitherItsDirectoryNorItsPort) {
  const CliResult held = RunCommand({"status", "--data", directory_ / "data"});
  EXPECT_EQ(held.status, 1);
  EXPECT_THAT(held.err, HasSubstr("reach it with --server"));
  EXPECT_EQ(std::filesystem::status(directory_ / "data").permissions(),
            std::filesystem::perms::owner_all);

  Process same_port(
      {Program("dimkeyd"), "--data", directory_ / "other", "--listen", daemon_->address()});
  EXPECT_EQ(same_port.Wait(), 1);
  EXPECT_THAT(same_port.output(), HasSubstr("is the port in use?"));
  Process open({Program("dimkeyd"), "--data", directory_ / "other", "--listen", "0.0.0.0:0"});
  EXPECT_EQ(open.Wait(), 1);
  EXPECT_THAT(open.output(), HasSubstr("is not loopback"));
}

TEST_F(Dimkeyd, StopsCleanlyAndItsFollowerResumes) {
  Remote({"load", "sales", kShop + "sales.csv", "--out", "-"});
  const std::string address = daemon_->address();
  const Process follower({Program("dimkey"), "garbage", "--follow", "--json", "--server", address});
  const std::string before = follower.AwaitOutput("TEA-l");
  EXPECT_EQ(daemon_->Wait(SIGTERM), 0);
  Texts events;
  for (const string_view line : absl::StrSplit(daemon_->output(), '\n', absl::SkipEmpty())) {
    events.push_back(nlohmann::json::parse(line).at("event"));
  }
  EXPECT_THAT(events, testing::IsSupersetOf({"serving", "load_committed", "stopping", "stopped"}));

  Start(address);
  Ok(Client(address).Lookup(MakeLookup("customer", {"after the restart"})));
  const std::string after = follower.AwaitOutput("after the restart");
  EXPECT_EQ(std::count(after.begin(), after.end(), '\n'),
            std::count(before.begin(), before.end(), '\n') + 1);
}

TEST_F(Dimkeyd, AClientRidesOutStopsAndAKillAndLogsEachMissOnce) {
  const std::string address = daemon_->address();
  Client client(address, {.batch_rows = 20});
  Texts keys(40'000, "C17");
  for (size_t i = 0; i < keys.size(); i += 10) keys[i] = absl::StrCat(i);
  Ok(client.GetStatus());
  auto lookup =
      std::async(std::launch::async, [&] { return client.Lookup(MakeLookup("customer", keys)); });
  uint64_t logged = 0;
  for (const int signal : {SIGTERM, SIGKILL, SIGTERM}) {
    logged += 50;
    while (Ok(client.GetStatus()).garbage().next_offset() < logged) std::this_thread::yield();
    EXPECT_EQ(daemon_->Wait(signal), signal == SIGTERM ? 0 : 128 + signal);
    Start(address);
  }
  EXPECT_EQ(Ok(lookup.get()).result().miss_rows_size(), 4000);
  EXPECT_EQ(Ok(client.GetStatus()).garbage().next_offset(), 4000);
}

// Each load gives all members a new version, and is large enough to be ingested as table files.
TEST_F(Dimkeyd, AKilledUpsertIsWholeOrAbsent) {
  constexpr int kRows = 20'000;
  std::mt19937 random(1);
  auto took = std::chrono::microseconds::zero();
  for (int round = 0; round < 8; ++round) {
    v1::UpsertRequest request;
    request.mutable_options()->set_dimension("product");
    std::vector<Texts> rows(kRows);
    for (int i = 0; i < kRows; ++i)
      rows[i] = {absl::StrCat(i), std::string(60, 't'), absl::StrCat(round)};
    *request.mutable_batch() = MakeRows({"sku", "title", "price"}, rows);
    Client client(daemon_->address(), {.retry_for = {}});
    const int64_t before = Ok(client.GetStatus()).dimensions(1).highest_key();
    const auto start = std::chrono::steady_clock::now();
    auto upsert = std::async(std::launch::async, [&] { return client.Upsert(request).ok(); });
    if (round < 2) {
      upsert.wait();
      took = std::chrono::duration_cast<std::chrono::microseconds>(
          std::chrono::steady_clock::now() - start);
    } else {
      std::this_thread::sleep_for(took * (50 + random() % 60) / 100);
    }
    daemon_->Wait(SIGKILL);
    const bool acknowledged = upsert.get();
    Start("127.0.0.1:0");
    const int64_t added =
        Ok(Client(daemon_->address()).GetStatus()).dimensions(1).highest_key() - before;
    EXPECT_TRUE(added == kRows || (added == 0 && !acknowledged)) << added;
  }
  EXPECT_EQ(Remote({"verify"}).status, 0);
}

TEST_F(Dimkeyd, AClientGivesUpAtItsDeadline) {
  Client client(daemon_->address(), {.timeout = std::chrono::milliseconds(200)});
  daemon_->Freeze();
  EXPECT_THAT(client.Lookup(MakeLookup("customer", {"C17"})),
              Fails(absl::StatusCode::kDeadlineExceeded, ""));
  daemon_->Wait(SIGKILL);
  EXPECT_THAT(Remote({"status"}).err, HasSubstr("no dimkeyd answers at " + daemon_->address()));
}

TEST_F(Dimkeyd, ALoadsMemoryDoesNotGrowWithItsInput) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "the sanitizer holds on to freed memory";
#endif
  const auto peak_kilobytes = [&](int rows) {
    std::ofstream file(directory_ / "in.csv");
    file << "order_id,sold_at,customer_id,sku,note\n";
    for (int i = 0; i < rows; ++i)
      file << i << ",2024-01-01,C17,x," << std::string(150, 'n') << '\n';
    file.close();
    Process load({"time", "-f", "peak %M", Program("dimkey"), "load", "sales",
                  directory_ / "in.csv", "--out", "/dev/null", "--server", daemon_->address()});
    EXPECT_EQ(load.Wait(), 0);
    return std::stoi(load.output().substr(load.output().rfind("peak ") + 5));
  };
  EXPECT_LT(peak_kilobytes(600'000) - peak_kilobytes(100'000), 10'000);
}

TEST(Export, OfWideRowsTakesLittleMemory) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "the sanitizer holds on to freed memory";
#endif
  const TempDir directory;
  const std::string data = directory / "data";
  std::string rows = "k,v\n";
  // A small record and a large one share each block.
  for (int i = 0; i < 600; ++i)
    absl::StrAppend(&rows, i, ",", std::string(i % 2 == 0 ? 1 : 500'000, 'v'), "\n");
  RunCommand({"apply", "-", "--data", data},
             "dimensions: [{name: d, key: [{name: k}], attributes: [{name: v}]}]");
  ASSERT_EQ(RunCommand({"upsert", "d", "-", "--data", data}, rows).status, 0);
  const Daemon daemon(data, {});
  const int64_t before = daemon.Kilobytes("VmHWM");
  EXPECT_EQ(RunCommand({"export", "d", "--out", "/dev/null", "--server", daemon.address()}).status,
            0);
  EXPECT_LT(daemon.Kilobytes("VmHWM") - before, rows.size() / 2 / 1024);
}

TEST(Command, TheDemoRuns) {
  Process demo({"env", absl::StrCat("PATH=", Program(""), ":", std::getenv("PATH")),
                DIMKEY_SOURCE_DIR "/examples/demo.sh"});
  EXPECT_EQ(demo.Wait(), 0);
  EXPECT_THAT(demo.output(), HasSubstr("1001,2024-02-14 10:05,C17,TEA-1,2,1,1,20240214\n"
                                       "1002,2024-03-09 16:40,C17,mug-2,1,4,2,20240309\n"
                                       "1003,2024-03-09 17:02,WALK-IN,POT-3,1,-2,3,20240309\n"
                                       "1004,2024-03-10 09:15,C99,TEA-1,3,-1,1,20240310\n"));
  EXPECT_THAT(demo.output(), HasSubstr("4 misses of 3 values"));
}

TEST(Command, ExplainsItself) {
  for (const char* name :
       {"init", "apply", "upsert", "import", "alias", "undo", "load", "lookup", "history", "export",
        "garbage", "loads", "schema", "status", "verify", "backup", "restore", "resume", "erase"}) {
    const CliResult help = RunCommand({name, "--help"});
    EXPECT_EQ(help.status, 0);
    EXPECT_THAT(help.out, HasSubstr(absl::StrCat("Examples:\n  dimkey ", name)));
  }
  for (const Texts& wrong : std::vector<Texts>{{},
                                               {"frobnicate"},
                                               {"history", "d", "\xFF"},
                                               {"lookup", "d"},
                                               {"upsert", "d", "f", "--at", ""},
                                               {"load", "f", "-", "--out", "-", "--json"},
                                               {"--data", "a", "status", "--server", "b"}}) {
    EXPECT_EQ(RunCommand(wrong).status, 2) << testing::PrintToString(wrong);
  }
  const TempDir directory;
  EXPECT_THAT(RunCommand({"status", "--data", directory / "typo"}).err,
              HasSubstr("there is no dimkey store"));
  EXPECT_FALSE(std::filesystem::exists(directory / "typo"));
}

}  // namespace
}  // namespace dimkey
