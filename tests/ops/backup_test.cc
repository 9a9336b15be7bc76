// Backups, restoring one, and resuming its keys.
#include <future>

#include "tests/ops/support.h"

namespace dimkey {
namespace {

class Backup : public testing::Test {
 protected:
  Backup() {
    Run("data", {"apply", "-"}, kOpsSchema);
    Run("data", {"upsert", "customer", "-"}, "id,city\nC1,Oslo\nC2,Rome\n");
    Run("data", {"load", "sales", "-", "--out", "-"}, "order,id,sku\n1,C9,TEA\n");
    Run("data", {"backup", backups_ + "/"});
  }

  CliResult Try(const std::string& data, Texts arguments, const std::string& input = "") {
    arguments.insert(arguments.end(), {"--data", directory_ / data});
    return RunCommand(arguments, input);
  }
  std::string Run(const std::string& data, Texts arguments, const std::string& input = "") {
    arguments.insert(arguments.end(), {"--data", directory_ / data});
    return Succeeds(arguments, input).out;
  }
  // Changes a byte of the first of these files.
  static void Spoil(const Texts& files, const std::string& near) {
    std::string bytes = ReadFile(files.at(0));
    bytes[bytes.find(near)] ^= 1;
    WriteFile(files[0], bytes);
  }

  TempDir directory_;
  const std::string backups_ = directory_ / "backups";
};

TEST_F(Backup, ARestoredStoreHasEverythingAndIssuesNoKeyUntilTold) {
  const std::string table = Run("data", {"export", "customer"});
  const std::string garbage = Run("data", {"garbage", "--records", "--json"});
  Run("data", {"upsert", "customer", "-"}, "id,city\nC3,Lost\n");
  EXPECT_THAT(Try("new", {"restore", backups_}).err,
              testing::HasSubstr("no key is issued in customer, product until"));
  EXPECT_EQ(Run("new", {"export", "customer"}), table);
  EXPECT_EQ(Run("new", {"garbage", "--records", "--json"}), garbage);
  const auto identity = [&](const char* data) {
    return Run(data, {"status", "--json"}).substr(0, 46);
  };
  EXPECT_NE(identity("new"), identity("data"));

  const auto refused = testing::HasSubstr("run dimkey resume");
  EXPECT_THAT(Try("new", {"upsert", "customer", "-"}, "id,city\nC4,Kyiv\n").err, refused);
  EXPECT_THAT(Try("new", {"upsert", "customer", "-"}, "id,city\nC1,Kyiv\n").err, refused);
  EXPECT_THAT(Try("new", {"load", "sales", "-", "--out", "-"}, "order,id,sku\n2,C1,MUG\n").err,
              refused);
  Run("new", {"load", "sales", "-", "--out", "-"}, "order,id,sku\n2,C1,TEA\n");
  // The lost store may have had a dimension that the backup lacks.
  std::string schema = kOpsSchema;
  Run("new", {"apply", "-"},
      schema.insert(schema.find("facts:"), "  - {name: shop, key: [{name: id}]}\n"));
  EXPECT_THAT(Try("new", {"upsert", "shop", "-"}, "id\nS1\n").err, refused);

  EXPECT_THAT(Try("new", {"resume", "--highest", "customer=3", "--highest", "nobody=1"}).err,
              testing::HasSubstr("nobody"));
  EXPECT_THAT(Try("new", {"resume", "--gap", "9223372036854775807"}).err,
              testing::HasSubstr("2^62"));
  EXPECT_THAT(Try("new", {"resume", "--highest", "customer=3"}).err,
              testing::HasSubstr("issued in product, shop until"));
  for (int repeat = 0; repeat < 2; ++repeat)
    Run("new", {"resume", "--gap", "100", "--highest", "customer=1"});
  Run("new", {"verify"});
  Run("new", {"upsert", "customer", "-"}, "id,city\nC4,Kyiv\n");
  EXPECT_EQ(Run("new", {"load", "sales", "-", "--out", "-"}, "order,id,sku\n3,C4,MUG\n"),
            "order,id,sku,customer_key,product_key\n3,C4,MUG,4,102\n");
  Run("new", {"verify"});
}

TEST_F(Backup, KeepsTheLatestAndOnlyForItsOwnStore) {
  for (const char* key : {"C3", "C4"}) {
    Run("data", {"upsert", "customer", "-"}, absl::StrCat("id,city\n", key, ",Oslo\n"));
    Run("data", {"backup", backups_, "--keep", "2"});
  }
  EXPECT_THAT(Try("new", {"restore", backups_, "--id", "1"}).err,
              testing::HasSubstr("has the backups 2, 3"));
  Run("new", {"restore", backups_, "--id", "2", "--gap", "5"});
  EXPECT_EQ(Run("new", {"lookup", "customer", "C3", "C4"}), "3\n-1\n");
  EXPECT_THAT(Try("data", {"restore", backups_}).err, testing::HasSubstr("has a store already"));
  EXPECT_THAT(Try("typo", {"restore", directory_ / "none"}).err,
              testing::HasSubstr("has no dimkey backup"));

  Run("new", {"backup", backups_, "--keep", "1"});
  Run("newer", {"restore", backups_});
  EXPECT_EQ(Run("newer", {"lookup", "customer", "C3", "C4"}), "3\n-1\n");
  Run("empty", {"apply", "-"}, kOpsSchema);
  EXPECT_THAT(Try("empty", {"backup", backups_, "--keep", "1"}).err,
              testing::HasSubstr("of another store"));
  EXPECT_THAT(Try("data", {"backup", directory_ / "data"}).err,
              testing::HasSubstr("neither empty nor"));
}

TEST_F(Backup, DamageInABackupIsFoundAndLeavesNoStoreThatOpens) {
  const Texts files = FilesWith(backups_, "Rome");
  const std::string sound = ReadFile(files.at(0));
  Spoil(files, "Rome");
  EXPECT_THAT(Try("new", {"restore", backups_}).err, testing::HasSubstr("the backup is damaged"));
  EXPECT_THAT(Try("new", {"apply", "-"}, kOpsSchema).err, testing::HasSubstr("did not finish"));
  EXPECT_THAT(Try("data", {"backup", backups_}).err,
              testing::HasSubstr("back up to a new directory"));
  WriteFile(files[0], sound);
  Run("new", {"restore", backups_});
  EXPECT_EQ(Run("new", {"lookup", "customer", "C2"}), "2\n");
}

TEST_F(Backup, ADamagedStoreDoesNotPushOutASoundBackup) {
  Run("data", {"upsert", "customer", "-"}, "id,city\nC3,Quito\n");
  Run("data", {"status"});
  Spoil(FilesWith(directory_ / "data", "Quito"), "Quito");
  EXPECT_THAT(Try("data", {"backup", backups_, "--keep", "1"}).err,
              testing::HasSubstr("the store is damaged"));
  Run("new", {"restore", backups_});
  Run("new", {"verify"});
}

TEST_F(Backup, ARemoteCallerStaysInsideTheBackupDirectory) {
  const std::string root = directory_ / "root";
  const std::string outside = directory_ / "outside";
  std::filesystem::create_directories(root);
  std::filesystem::create_directories(outside);
  std::filesystem::create_symlink(outside, root + "/link");
  const Texts flags = {"--backup-dir", root};
  std::optional<Daemon> daemon(std::in_place, directory_ / "data", flags);
  const auto last = [&] {
    return Metric(daemon->metrics_port(), "dimkey_last_backup_timestamp_seconds");
  };
  v1::CreateBackupRequest request;
  for (const std::string& name : Texts{"", ".", "..", "../outside", outside, "a/b",
                                       std::string("..\0x", 4), std::string(256, 'n')}) {
    request.set_name(name);
    EXPECT_THAT(Client(daemon->address()).CreateBackup(request), IsInvalid("is not a plain name"));
  }
  request.set_name("link");
  EXPECT_THAT(Client(daemon->address()).CreateBackup(request),
              Fails(StatusCode::kFailedPrecondition, "symbolic link"));
  EXPECT_TRUE(std::filesystem::is_empty(outside));
  EXPECT_EQ(last(), 0);

  request.set_name("nightly");
  const int64_t time =
      Ok(Client(daemon->address()).CreateBackup(request)).backup().time().seconds();
  EXPECT_EQ(last(), time);
  daemon.emplace(directory_ / "data", flags);
  EXPECT_EQ(last(), time);
  daemon.emplace(directory_ / "data");
  EXPECT_EQ(last(), std::nullopt);
  EXPECT_THAT(Client(daemon->address()).CreateBackup(request),
              Fails(StatusCode::kFailedPrecondition, "--backup-dir"));
}

TEST(BackupConcurrency, HasEveryEarlierLoadAndNoHalfOfALaterOne) {
  const TempDir directory;
  ServerOptions options;
  options.backup_directory = directory.path();
  LocalServer server(directory / "data", options);
  constexpr int kRows = 50;
  std::atomic<int> loads = 0;
  std::atomic<bool> done = false;
  auto writer = std::async(std::launch::async, [&] {
    for (; !done; ++loads) {
      std::vector<Texts> rows(kRows);
      // Some are large enough to be ingested.
      const std::string city(loads % 8 == 1 ? 50'000 : 5, 'c');
      for (int i = 0; i < kRows; ++i) rows[i] = {absl::StrCat(loads.load(), "-", i), city};
      Ok(server.client().Upsert(Customers(rows)));
    }
  });
  std::vector<int> before;
  for (int i = 0; i < 2; ++i) {
    EXPECT_TRUE(Eventually([&] { return loads > i; }));
    before.push_back(loads);
    EXPECT_EQ(server.Cli({"backup", "b"}).status, 0);
  }
  done = true;
  writer.get();
  for (size_t i = 0; i < before.size(); ++i) {
    const std::string data = directory / absl::StrCat(i);
    Succeeds({"restore", directory / "b", "--id", absl::StrCat(i + 1), "--data", data});
    Succeeds({"verify", "--data", data});
    const uint64_t members = Ok(LocalServer(data).client().GetStatus()).dimensions(0).members();
    EXPECT_GE(members, before[i] * kRows);
    EXPECT_EQ(members % kRows, 0);
  }
}

}  // namespace
}  // namespace dimkey
