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
    store.Upsert("d", MakeRows({"k", "v"}, rows));
  };
  change(0, kMembers);
  change(kMembers / 3, kMembers - 1);
  change(kMembers / 2 - 5, kMembers / 2 + 5);
  EXPECT_TRUE(store.Lookup(MakeLookup("d", members)) == expected);
  EXPECT_TRUE(Ok(store.client().GetStatus()).dimensions(0).indexed());

  store.Stop();
  const auto files = Ok(Database::Open(store.data() + "/dimensions"));
  EXPECT_GT(files->Latest().Cuts(Family::kKeyed, keys::Heads(1)).size(), 2);
}

}  // namespace
}  // namespace dimkey
