// The key index as it is built from a store's files.
#include "storage/database.h"
#include "storage/format.h"
#include "tests/harness.h"

namespace dimkey {
namespace {

// Large commits have table files of their own, whose ranges overlap and are read side by side.
TEST(IndexConcurrency, BuiltFromManyFilesHasEachMembersLatestKey) {
  constexpr int kMembers = 45'000;
  Harness store(Mode::kRestarted);
  store.Apply("dimensions: [{name: d, key: [{name: k}], attributes: [{name: v}]}]");
  Texts members;
  std::vector<SurrogateKey> expected(kMembers);
  SurrogateKey issued = 0;
  for (int i = 0; i < kMembers; ++i) members.push_back(absl::StrCat("member-", 100'000 + i));
  const auto change = [&](int begin, int end) {
    std::vector<Texts> rows;
    for (int i = begin; i < end; ++i) {
      rows.push_back({members[i], absl::StrCat(expected[i] = ++issued)});
    }
    return store.Upsert("d", MakeRows({"k", "v"}, rows)).load().id();
  };
  change(0, kMembers);
  change(kMembers / 3, kMembers - 1);
  change(kMembers / 2 - 5, kMembers / 2 + 5);
  const std::vector<SurrogateKey> kept = expected;
  EXPECT_EQ(store.Cli({"undo", change(0, kMembers)}).status, 0);
  EXPECT_TRUE(store.Lookup(MakeLookup("d", members)) == kept);
  EXPECT_TRUE(Ok(store.client().GetStatus()).dimensions(0).indexed());

  store.Stop();
  const auto files = Ok(Database::Open(store.data() + "/dimensions"));
  EXPECT_GT(files->Latest().Cuts(Family::kKeyed, keys::Heads(1)).size(), 2);
}

TEST(Index, IsBuiltAtOnceOnlyIfALargeLoadIsForecast) {
  Harness store(Mode::kEmbedded);
  store.Apply("dimensions: [{name: d, key: [{name: k}]}]");
  store.Upsert("d", MakeRows({"k"}, {{"K"}}));
  store.Stop();
  ServerOptions options;
  options.store.directory = store.data();
  options.store.warm = false;
  const auto server = Ok(Server::Start(options));
  Client client(server->InProcessChannel(Connection::ChannelArguments()), ClientOptions());
  for (const size_t rows : {10, 100'000}) {
    server->Forecast(rows);
    EXPECT_EQ(Ok(client.Lookup(MakeLookup("d", {"K"}))).result().keys(0), 1);
    EXPECT_EQ(Ok(client.GetStatus()).dimensions(0).indexed(), rows > 10);
  }
}

}  // namespace
}  // namespace dimkey
