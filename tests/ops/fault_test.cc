// Kills, power losses, a full disk and damaged files. `./dev test faults` runs many more rounds.
#include <csignal>

#include "tests/ops/faulty_disk.h"
#include "tests/ops/workload.h"

namespace dimkey {
namespace {

// Checking reads everything, so a store serves only so many rounds.
constexpr int kRoundsOnAStore = 10;

ServerOptions OnDisk(const FaultyDisk& disk) {
  ServerOptions options;
  options.store.env = disk.env();
  return options;
}

// The problems of the first round that has any.
Texts LosePower(uint32_t seed, int rounds, bool ignore_syncs) {
  std::mt19937 random(seed);
  const TempDir directory;
  const std::string data = directory / "data";
  Workload workload(seed);
  for (int round = 0;; ++round) {
    // A store that lost its own creation would refuse to open.
    FaultyDisk disk(ignore_syncs && round > 0);
    if (round > 0 && random() % 4 == 0) {
      // The power goes again while the store recovers.
      FaultyDisk again(ignore_syncs);
      again.CutPowerAfter(static_cast<int>(random() % 80));
      ServerOptions options = OnDisk(again);
      options.store.directory = data;
      Server::Start(options).IgnoreError();
      again.LoseUnsynced(random);
    }
    // The store would notice the loss itself, and it is the workload that is on trial.
    for (const char* part : {"/dimensions", "/garbage"}) {
      if (ignore_syncs) std::filesystem::remove(data + part + "/WITNESS");
    }
    {
      LocalServer server(data, OnDisk(disk));
      Texts problems = workload.Check(server.client());
      if (!problems.empty() || round == rounds) return problems;
      disk.CutPowerAfter(static_cast<int>(random() % 300));
      workload.Start(server.address());
      workload.Join();
      if (disk.has_power()) return {"the workload stopped by itself"};
    }
    disk.LoseUnsynced(random);
  }
}

TEST(Faults, PowerLossesLoseNothingAcknowledged) {
  const int first = Setting("DIMKEY_SEED", 1);
  for (int seed = first; seed < first + Setting("DIMKEY_POWER_LOSSES", 20) / kRoundsOnAStore;
       ++seed) {
    SCOPED_TRACE(absl::StrCat("DIMKEY_SEED=", seed));
    ASSERT_EQ(LosePower(seed, kRoundsOnAStore, false), Texts());
  }
}

TEST(Faults, TheHarnessFailsWithSyncOff) {
  // What is lost first depends on how the threads run.
  const auto finds_a_loss = [](uint32_t seed) {
    return testing::Value(LosePower(seed, kRoundsOnAStore, true),
                          testing::Contains(testing::EndsWith("is lost")));
  };
  EXPECT_TRUE(std::ranges::any_of(std::array{1, 2, 3, 4, 5}, finds_a_loss));
}

TEST(Faults, KillsLoseNothingAcknowledged) {
  const int first = Setting("DIMKEY_SEED", 1);
  for (int seed = first; seed < first + Setting("DIMKEY_KILLS", 10) / kRoundsOnAStore; ++seed) {
    std::mt19937 random(seed);
    const TempDir directory;
    const Texts flags = {"--schema", WriteFile(directory / "schema", kOpsSchema)};
    Workload workload(seed);
    for (int round = 0; round <= kRoundsOnAStore; ++round) {
      Daemon daemon(directory / "data", flags);
      Client client(daemon.address());
      ASSERT_EQ(workload.Check(client), Texts()) << "DIMKEY_SEED=" << seed;
      if (round == kRoundsOnAStore) break;
      workload.Start(daemon.address());
      const auto answers = static_cast<int>(random() % 40);
      EXPECT_TRUE(Eventually([&] { return workload.answers() > answers; }));
      daemon.Wait(SIGKILL);
      workload.Join();
    }
  }
}

TEST(Faults, AFullDiskRefusesWritesServesHitsAndRecovers) {
  const auto full = Fails(StatusCode::kResourceExhausted, "disk is full");
  const TempDir directory;
  FaultyDisk disk;
  std::optional<LocalServer> server(std::in_place, directory / "data", OnDisk(disk));
  SurrogateKey highest = 0;
  const auto add = [&](const std::string& key, size_t bytes = 4) {
    const std::string city(bytes, 'c');
    return server->client().Upsert(Customers({{key, city}, {key + "b", city}, {key + "c", city}}));
  };
  const auto find = [&](const std::string& key) {
    return server->client().Lookup(MakeLookup("customer", {key}));
  };
  Ok(add("first"));
  highest += 3;
  // The disk says that it is full, or the store finds out in the middle of a write: straight after
  // opening or not, and in the log or in a table file.
  for (const bool admitted : {true, false}) {
    for (const bool reopened : {false, true}) {
      for (const size_t bytes : {4, 800'000}) {
        const std::string key = absl::StrCat(admitted, reopened, bytes);
        SCOPED_TRACE(key);
        if (reopened) server.emplace(directory / "data", OnDisk(disk));
        disk.Fill(50, admitted);
        for (int attempt = 0; attempt < 2; ++attempt) {
          EXPECT_THAT(add(key, bytes), full);
          EXPECT_THAT(find(key), full);
          EXPECT_THAT(Ok(find("first")).result().keys(), testing::ElementsAre(1));
        }
        disk.Free();
        EXPECT_THAT(Ok(find(key)).result().keys(), testing::ElementsAre(-1));
        Ok(add(key, bytes));
        EXPECT_THAT(Ok(find(key)).result().keys(), testing::ElementsAre(highest + 1));
        highest += 3;
      }
    }
  }
  EXPECT_EQ(server->Cli({"erase", "customer", "firstb"}).status, 0);
  EXPECT_EQ(FilesWith(directory / "data", "firstb"), Texts());
  server.emplace(directory / "data");
  const v1::GetStatusResponse status = Ok(server->client().GetStatus());
  EXPECT_EQ(status.dimensions(0).highest_key(), highest);
  EXPECT_EQ(status.garbage().next_offset(), 8);
  EXPECT_EQ(server->Cli({"verify"}).status, 0);
}

// The disk fills at random moments, so also in flushes and compactions, and while a store reopens.
TEST(Faults, ADiskThatFillsAgainAndAgainLosesNothing) {
  const int first = Setting("DIMKEY_SEED", 1);
  for (int seed = first; seed < first + Setting("DIMKEY_FULL_DISKS", 10) / kRoundsOnAStore;
       ++seed) {
    std::mt19937 random(seed);
    const TempDir directory;
    FaultyDisk disk;
    Workload workload(seed);
    std::optional<LocalServer> server(std::in_place, directory / "data", OnDisk(disk));
    for (int round = 0; round < kRoundsOnAStore; ++round) {
      disk.Fill(random() % (size_t{1} << (10 + random() % 13)), false);
      workload.Start(server->address());
      workload.Join();
      disk.Free();
      ASSERT_EQ(workload.Check(server->client()), Texts()) << "DIMKEY_SEED=" << seed;
    }
    server.emplace(directory / "data");
    ASSERT_EQ(workload.Check(server->client()), Texts()) << "DIMKEY_SEED=" << seed;
  }
}

TEST(Faults, AFailedSyncWhoseBytesSurviveNeverCostsAKeyItsMeaning) {
  const TempDir directory;
  FaultyDisk disk;
  std::optional<LocalServer> server(std::in_place, directory / "data", OnDisk(disk));
  const auto add = [&](const char* key) {
    return server->client().Upsert(Customers({{key, "Oslo"}}));
  };
  Ok(add("first"));
  disk.CutPowerAfter(1);  // Between the log's append and its sync.
  EXPECT_FALSE(add("doubted").ok());
  disk.CutPowerAfter(INT_MAX);
  EXPECT_THAT(add("third"), Fails(StatusCode::kInternal, "restart the server"));
  server.emplace(directory / "data");
  Ok(add("third"));
  EXPECT_THAT(Ok(server->client().Lookup(MakeLookup("customer", {"first", "doubted", "third"})))
                  .result()
                  .keys(),
              testing::ElementsAre(1, 2, 3));
}

// Changes a byte, zeroes a stretch, cuts the file short, or removes it.
std::string Damage(const std::string& path, int how, std::mt19937& random) {
  std::string bytes = ReadFile(path);
  const size_t at = random() % bytes.size();
  if (how == 0) bytes[at] = static_cast<char>(bytes[at] ^ 1 << random() % 8);
  if (how == 1) std::fill_n(&bytes[at], std::min<size_t>(512, bytes.size() - at), '\0');
  if (how == 2) bytes.resize(at);
  WriteFile(path, bytes);
  if (how == 3) std::filesystem::remove(path);
  return absl::StrCat("damage ", how, " at ", at, " of ", path);
}

TEST(Faults, ADamagedFileGivesDataLossAndNeverAWrongKey) {
  const TempDir directory;
  Texts keys;
  for (int session = 0; session < 2; ++session) {  // The first's log becomes table files.
    LocalServer server(directory / "sound");
    for (int load = 0; load < 3; ++load) {
      std::vector<Texts> rows(100);
      for (Texts& row : rows) row = {keys.emplace_back(absl::StrCat("C", keys.size())), "Oslo"};
      Ok(server.client().Upsert(Customers(rows)));
      Ok(server.client().Lookup(MakeLookup("customer", {"stranger"})));
    }
  }
  std::set<std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(directory / "sound")) {
    const bool is_read = !entry.path().filename().string().starts_with("LOG") &&
                         !entry.path().filename().string().starts_with("OPTIONS");
    if (entry.is_regular_file() && entry.file_size() > 0 && is_read) {
      files.insert(entry.path().lexically_relative(directory / "sound"));
    }
  }
  std::mt19937 random(Setting("DIMKEY_SEED", 1));
  int noticed = 0;
  for (int round = 0; round < Setting("DIMKEY_DAMAGE_ROUNDS", 1) * 4; ++round) {
    for (const std::string& file : files) {
      const FaultyDisk quick;
      ServerOptions options = OnDisk(quick);
      options.store.directory = directory / "damaged";
      options.store.cache_bytes = random() % 2 == 0 ? 0 : 1 << 20;
      std::filesystem::remove_all(options.store.directory);
      std::filesystem::copy(directory / "sound", options.store.directory,
                            std::filesystem::copy_options::recursive);
      SCOPED_TRACE(Damage(options.store.directory / file, round % 4, random));
      const absl::Status status = [&] {
        ASSIGN_OR_RETURN(const auto server, Server::Start(options));
        Client client(server->InProcessChannel(Connection::ChannelArguments()), {});
        ASSIGN_OR_RETURN(const v1::GetStatusResponse counts, client.GetStatus());
        EXPECT_EQ(counts.dimensions_size() > 0 ? counts.dimensions(0).highest_key() : 0,
                  keys.size());
        EXPECT_EQ(counts.garbage().next_offset(), 6);
        ASSIGN_OR_RETURN(const v1::LookupResponse found,
                         client.Lookup(MakeLookup("customer", keys)));
        for (int i = 0; i < found.result().keys_size(); ++i) {
          if (found.result().keys(i) != i + 1) return absl::UnknownError("a wrong key");
        }
        return absl::OkStatus();
      }();
      EXPECT_TRUE(status.ok() || absl::IsDataLoss(status)) << status;
      noticed += status.ok() ? 0 : 1;
    }
  }
  EXPECT_GT(noticed, files.size());

  std::filesystem::remove_all(directory / "sound/dimensions");
  EXPECT_THAT(RunCommand({"apply", "-", "--data", directory / "sound"}, kOpsSchema).err,
              testing::HasSubstr("its dimensions are gone"));
}

}  // namespace
}  // namespace dimkey
