// Tokens and their roles, the audit record, and what dimkeyd exposes.
#include <sys/stat.h>

#include <csignal>
#include <future>

#include "server/access.h"
#include "tests/ops/support.h"

namespace dimkey {
namespace {

constexpr char kLoader[] = "loader-0123456789";
constexpr char kWriter[] = "writer-0123456789";
constexpr char kAdmin[] = "admin-0123456789";

class Tokens : public testing::Test {
 protected:
  Tokens() {
    ServerOptions options;
    options.token_file =
        WriteFile(directory_ / "tokens", absl::StrCat("# Who may call.\r\n\nspark load ", kLoader,
                                                      "  # Nightly.\n\tcrm  write ", kWriter,
                                                      "\r\nroot load,admin ", kAdmin));
    server_.emplace(directory_ / "data", options);
  }

  std::unique_ptr<Client> As(const std::string& token) {
    return Ok(Client::Connect(server_->address(), {.token = token}));
  }
  void Replace(const std::string& text) {
    std::filesystem::rename(WriteFile(directory_ / "new", text), directory_ / "tokens");
  }

  TempDir directory_;
  std::optional<LocalServer> server_;
};

TEST_F(Tokens, EveryCallRefusesAMissingWrongOrWeakCredential) {
  const std::set<std::string> either = {
      "GetSchema", "GetStatus", "Lookup",           "ListLoads",   "GetLoad",      "GetWatermark",
      "GetMemo",   "PutMemo",   "ListRestatements", "ReadGarbage", "ReportGarbage"};
  const std::set<std::string> load = {"Resolve", "ResolveStream", "CommitFactLoad"};
  const std::set<std::string> write = {"Upsert", "UpsertStream", "Undo",          "AddAlias",
                                       "Export", "GetHistory",   "DismissGarbage"};
  const auto channel = PlainChannel(server_->address());
  const auto& service = *v1::GetStatusRequest::descriptor()->file()->service(0);
  ASSERT_GT(service.method_count(), either.size() + load.size() + write.size());
  for (int i = 0; i < service.method_count(); ++i) {
    const std::string name(service.method(i)->name());
    // No request parses, so a call that is let in says that, and changes nothing.
    const auto code = [&](const std::string& authorization) {
      return CallRaw(channel, absl::StrCat("/", service.full_name(), "/", name), "\xFF",
                     authorization)
          .status()
          .code();
    };
    const auto outcome = [](bool allowed) {
      return allowed ? StatusCode::kInvalidArgument : StatusCode::kPermissionDenied;
    };
    const std::string bearer = "Bearer ";
    for (const std::string& wrong :
         Texts{"", "Bearer", kAdmin, absl::StrCat("Basic ", kAdmin), bearer + kAdmin + "0",
               bearer + "admin-012345678", bearer + "admin-0123456788"}) {
      EXPECT_EQ(code(wrong), StatusCode::kUnauthenticated) << name << " " << wrong;
    }
    EXPECT_EQ(code(bearer + kLoader), outcome(either.contains(name) || load.contains(name)))
        << name;
    EXPECT_EQ(code(bearer + kWriter), outcome(either.contains(name) || write.contains(name)))
        << name;
    EXPECT_EQ(code(absl::StrCat("bearer ", kAdmin)), outcome(true)) << name;
  }
  EXPECT_EQ(RolesFor("ACallThatIsAddedLater"), kAdminRole);
}

TEST_F(Tokens, ReflectionNeedsOneAndHealthDoesNot) {
  const auto channel = PlainChannel(server_->address());
  EXPECT_EQ(Ok(CallRaw(channel, "/grpc.health.v1.Health/Check", "")), "\x08\x01");
  const Daemon daemon(directory_ / "other", {"--tokens", directory_ / "tokens"});
  const auto reflect = [&](const std::string& authorization) {
    return CallRaw(PlainChannel(daemon.address()),
                   "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", "\x3a\x01*",
                   authorization);
  };
  EXPECT_THAT(reflect(""), Fails(StatusCode::kCancelled, ""));
  EXPECT_THAT(Ok(reflect(absl::StrCat("Bearer ", kLoader))), testing::HasSubstr(kServiceName));

  EXPECT_FALSE(Client(daemon.address()).GetStatus().ok());
  EXPECT_EQ(Metric(daemon.metrics_port(),
                   R"(dimkey_request_failures_total{code="UNAUTHENTICATED",method="GetStatus"})"),
            1);
  EXPECT_THAT(daemon.output(), testing::Not(testing::HasSubstr(kLoader)));
}

TEST_F(Tokens, TheAuditRecordHasTheTokensNameAndNotTheClaimedOne) {
  const auto as = [&](const char* token, Texts arguments, const std::string& input = "") {
    arguments.insert(arguments.end(), {"--server", server_->address(), "--token-file",
                                       WriteFile(directory_ / "token", token + std::string("\n"))});
    Succeeds(arguments, input);
  };
  as(kWriter, {"upsert", "customer", "-"}, "id,city\nC1,Oslo\n");
  as(kWriter, {"upsert", "customer", "-", "--load-id", "second"}, "id,city\nC2,Rome\n");
  as(kWriter, {"undo", "second"});
  as(kWriter, {"alias", "customer", "c-1", "C1"});
  as(kLoader, {"load", "sales", "-", "--out", "-"}, "order,id,sku\n1,C1,TEA\n");
  as(kAdmin, {"erase", "customer", "C1"});
  as(kAdmin, {"resume", "--highest", "customer=9"});
  as(kAdmin, {"apply", "-"}, std::string(kOpsSchema) + "time_zone: Europe/Oslo\n");
  v1::LookupRequest lookup = MakeLookup("product", {"MUG"});
  lookup.mutable_batch()->mutable_load()->set_user("root");
  Ok(As(kWriter)->Lookup(lookup));

  const auto users = [&](const char* target) {
    v1::ListLoadsRequest request;
    request.set_target(target);
    const v1::ListLoadsResponse response = Ok(As(kLoader)->ListLoads(request));
    Texts names;
    for (const v1::Load& load : response.loads()) names.insert(names.begin(), load.user());
    return names;
  };
  EXPECT_EQ(users("customer"),
            (Texts{"dimkeyd", "crm", "crm", "crm", "crm", "root", "root", "root"}));
  EXPECT_EQ(users("product"), (Texts{"dimkeyd", "spark", "root", "crm"}));
  EXPECT_EQ(users("sales"), Texts{"spark"});
}

TEST_F(Tokens, RotateWithoutARestartAndRevokingOneEndsItsStreams) {
  const std::string next = "writer-next-0123456789";
  const std::string file = WriteFile(directory_ / "token", kWriter);
  const auto from_file = Ok(Client::Connect(server_->address(), {.token_file = file}));
  std::atomic<bool> following = false;
  auto follower = std::async(std::launch::async, [&] {
    v1::ReadGarbageRequest request;
    request.set_follow(true);
    return As(kWriter)->ReadGarbage(request, [&](const auto&) {
      following = true;
      return absl::OkStatus();
    });
  });
  ASSERT_TRUE(Eventually([&] { return following.load(); }));

  // A mistake on another line does not keep the old token alive.
  WriteFile(file, next);
  Replace(absl::StrCat("spark laod ", kLoader, "\ncrm write ", next, "\n"));
  EXPECT_THAT(follower.get(), Fails(StatusCode::kUnauthenticated, "does not know this token"));
  EXPECT_THAT(As(kLoader)->GetStatus(), Fails(StatusCode::kUnauthenticated, ""));
  EXPECT_TRUE(from_file->GetStatus().ok());

  Replace("");
  const auto impatient =
      Ok(Client::Connect(server_->address(), {.token = next}, {.retry_for = {}}));
  EXPECT_TRUE(Eventually([&] { return absl::IsUnavailable(impatient->GetStatus().status()); }));
  Replace("crm write " + next);
  EXPECT_TRUE(from_file->GetStatus().ok());
}

TEST(TokenFile, AMistakeStopsTheStartAndIsNotQuoted) {
  const TempDir directory;
  const std::string secret = "secret-0123456789";
  for (const auto& [text, error] : std::vector<std::pair<std::string, const char*>>{
           {"# Nobody.\n", "has no token"},
           {"\n" + secret, "line 2: expected NAME"},
           {"a " + secret + " load", "the roles are"},
           {"a load, " + secret, "the roles are"},
           {"a load 012345678901234", "at least 16"},
           {absl::StrCat("a load ", secret, "\nb admin ", secret), "line 2: an earlier line"}}) {
    ServerOptions options;
    options.store.directory = directory / "data";
    options.token_file = WriteFile(directory / "tokens", text);
    const absl::Status status = Server::Start(options).status();
    EXPECT_THAT(status, IsInvalid(error));
    EXPECT_THAT(status.ToString(), testing::Not(testing::HasSubstr(secret)));
  }
}

// Making a client opens no connection.
TEST(ClientToken, IsNeverSentInPlaintextBeyondLoopback) {
  const Credentials plain{.token = kAdmin};
  for (const char* far : {"dimkey.invalid:1", "127.0.0.1.invalid:1", "127.0.0.256:1", "[::]:1"}) {
    EXPECT_THAT(Client::Connect(far, plain), IsInvalid("in plaintext")) << far;
  }
  for (const char* near : {"localhost:1", "127.0.0.2:1", "[::1]:1"}) {
    EXPECT_TRUE(Client::Connect(near, plain).ok()) << near;
  }
  EXPECT_THAT(Client::Connect("localhost:1", {.token = "two\nlines"}), IsInvalid("one word"));
}

TEST(DaemonFlags, ComeFromTheEnvironmentUnlessGiven) {
  const TempDir directory;
  const auto start = [&](Texts command, const Texts& flags = {}) {
    command.insert(command.begin(),
                   {"env", "DIMKEYD_DATA=" + directory / "data", "DIMKEYD_VERSION=7",
                    "DIMKEYD_METRICS_LISTEN=127.0.0.1:0", "DIMKEYD_LISTEN=0.0.0.0:0"});
    command.push_back(Program("dimkeyd"));
    command.insert(command.end(), flags.begin(), flags.end());
    return std::make_unique<Process>(command);
  };
  const auto refusal = [&](const Texts& environment, int status) {
    const auto process = start(environment);
    EXPECT_EQ(process->Wait(), status);
    return process->output();
  };
  EXPECT_THAT(refusal({"DIMKEYD_INSECURE=false"}, 1),
              testing::HasSubstr("needs --tls-cert and --tls-key, and --tokens or"));
  EXPECT_THAT(refusal({"DIMKEYD_TOKENS=tokens"}, 1),
              testing::HasSubstr("needs --tls-cert and --tls-key;"));
  EXPECT_THAT(refusal({"DIMKEYD_TLS_CERT=c", "DIMKEYD_TLS_KEY=k"}, 1),
              testing::HasSubstr("needs --tokens or"));
  // These two pass the rule, and stop at their missing files.
  EXPECT_THAT(refusal({"DIMKEYD_INSECURE=true", "DIMKEYD_TOKENS=absent"}, 1),
              testing::HasSubstr("absent: No such file"));
  EXPECT_THAT(refusal({"DIMKEYD_TLS_CERT=c", "DIMKEYD_TLS_KEY=k", "DIMKEYD_TLS_CLIENT_CA=a"}, 1),
              testing::HasSubstr("--tls-cert c is not a PEM certificate: No such file"));
  EXPECT_THAT(refusal({"DIMKEYD_CACHE_MEMORY=lots"}, 2), testing::HasSubstr("--cache-memory"));

  const auto daemon = start({"DIMKEYD_CACHE_MEMORY=3M"}, {"--listen", "127.0.0.1:0"});
  const std::string log = daemon->AwaitOutput("\"metrics_port\":");
  EXPECT_EQ(Metric(std::stoi(log.substr(log.rfind(':') + 1)), "dimkey_cache_limit_bytes"), 3 << 20);
  EXPECT_TRUE(std::filesystem::exists(directory / "data/dimensions"));
}

TEST(HealthPort, ServesHealthAndNothingElse) {
  const TempDir directory;
  // The daemon opens its tokens just before its store, and a pipe keeps it there.
  ASSERT_EQ(mkfifo((directory / "tokens").c_str(), 0600), 0);
  const std::string address = absl::StrCat("127.0.0.1:", UnusedPort());
  Process daemon({Program("dimkeyd"), "--data", directory / "data", "--listen", "127.0.0.1:0",
                  "--metrics-listen", "127.0.0.1:0", "--health-listen", address, "--tokens",
                  directory / "tokens"});
  const auto check = [&](const std::string& service) {
    const std::string request = std::string{'\n', static_cast<char>(service.size())} + service;
    return CallRaw(PlainChannel(address), "/grpc.health.v1.Health/Check", request).value_or("");
  };
  ASSERT_TRUE(Eventually([&] { return check(kServiceName) == "\x08\x02"; }));
  EXPECT_EQ(check(""), "\x08\x01");
  WriteFile(directory / "tokens", absl::StrCat("root admin ", kAdmin));
  daemon.AwaitOutput("serving");
  EXPECT_EQ(check(kServiceName), "\x08\x01");
  const auto channel = PlainChannel(address);
  for (const char* other : {"/dimkey.v1.DimkeyService/GetStatus",
                            "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"}) {
    EXPECT_THAT(CallRaw(channel, other, ""), Fails(StatusCode::kUnimplemented, ""));
  }
  EXPECT_EQ(daemon.Wait(SIGTERM), 0);
}

TEST(DataFiles, ArePrivateToTheirOwner) {
  namespace fs = std::filesystem;
  const TempDir directory;
  const auto is_private = [](const fs::path& path) {
    return (fs::status(path).permissions() & (fs::perms::group_all | fs::perms::others_all)) ==
           fs::perms::none;
  };
  {
    const Daemon daemon(directory / "data", {"--backup-dir", directory.path()});
    Succeeds({"backup", "backups", "--server", daemon.address()});
    for (const auto& entry : fs::recursive_directory_iterator(directory.path())) {
      EXPECT_TRUE(is_private(entry) || !fs::exists(entry)) << entry.path();
    }
  }
  fs::permissions(directory / "data/garbage", fs::perms::all);
  Succeeds({"status", "--data", directory / "data"});
  EXPECT_TRUE(is_private(directory / "data/garbage"));
}

}  // namespace
}  // namespace dimkey
