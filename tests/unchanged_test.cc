// Rows that were no change when they arrived, in a dimension that changes before their commit.
#include <random>
#include <thread>

#include "tests/harness.h"

namespace dimkey {
namespace {

class UnchangedRow : public testing::Test {
 protected:
  UnchangedRow() {
    store_.Apply("dimensions: [{name: d, key: [{name: k}], attributes: [{name: v}]}]");
    store_.Upsert("d", MakeRows({"k", "v"}, {{"K", "a"}, {"L", "a"}}));
  }

  // Sends the rows, and runs `meanwhile` once the server has read them.
  absl::StatusOr<v1::UpsertResponse> Load(const std::vector<Texts>& rows,
                                          const std::function<void()>& meanwhile) {
    v1::UpsertOptions options;
    options.set_dimension("d");
    return store_.client().Upsert(options, [&](absl::FunctionRef<absl::Status(v1::Batch)> send) {
      RETURN_IF_ERROR(send(MakeRows({"k", "v"}, rows)));
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      meanwhile();
      return absl::OkStatus();
    });
  }

  Harness store_{Mode::kIndexed};
};

TEST_F(UnchangedRow, CountsAfterAllAndKeepsItsPlace) {
  const v1::UpsertResponse response =
      Ok(Load({{"M", "a"}, {"K", "a"}, {"L", "a"}, {"N", "a"}}, [&] {
        store_.Upsert("d", MakeRows({"k", "v"}, {{"K", "b"}}));
      }));
  EXPECT_EQ(response.report().load().counts().new_versions(), 1);
  EXPECT_EQ(response.report().load().counts().unchanged(), 1);
  EXPECT_THAT(store_.Lookup(MakeLookup("d", {"M", "K", "L", "N"})),
              testing::ElementsAre(4, 5, 2, 6));
}

TEST_F(UnchangedRow, ConflictsWithAnotherRowOfItsMember) {
  EXPECT_EQ(store_.Cli({"alias", "d", "other", "K"}).status, 0);
  for (const char* key : {"K", "other"}) {
    EXPECT_THAT(store_.Cli({"upsert", "d", "-"}, absl::StrCat("k,v\n", key, ",b\nL,a\nK,a\n")).err,
                testing::HasSubstr("stdin line 2: conflicts with stdin line 4"));
  }
  EXPECT_THAT(store_.Cli({"upsert", "d", "-", "--snapshot"}, "k,v\nother,a\nL,a\nL,a\n").err,
              testing::HasSubstr("d: 3 unchanged"));
}

TEST_F(UnchangedRow, KeepsItsLineWhereRowsTakeSeveral) {
  EXPECT_THAT(store_.Cli({"upsert", "d", "-"}, "k,v\nM,\"a\nb\"\nL,a\n\nK,a\nK,b\n").err,
              testing::HasSubstr("stdin line 6: conflicts with stdin line 7"));
}

// The index is searched in order while that pays, and must never give an entry that was replaced.
TEST_F(UnchangedRow, IsToldFromAChangedOneInAnyOrder) {
  std::mt19937 random(1);
  std::map<std::string, std::string> live = {{"K", "a"}, {"L", "a"}};
  for (int night = 0; night < 12; ++night) {
    std::vector<Texts> rows;
    for (int i = 0, gone = 0; i < 2000; ++i) {
      if (random() % 100 == 0) gone = static_cast<int>(random() % 25);
      if (--gone < 0) rows.push_back({absl::StrCat("m", i), random() % 20 == 0 ? "b" : "a"});
    }
    if (night % 3 == 2) std::shuffle(rows.begin() + 500, rows.end() - 500, random);
    const auto before = std::exchange(live, {});
    uint64_t unchanged = 0;
    for (const Texts& row : rows) {
      live[row[0]] = row[1];
      unchanged += before.contains(row[0]) && before.at(row[0]) == row[1] ? 1 : 0;
    }
    v1::UpsertOptions options;
    options.mutable_snapshot()->set_max_expire_percent(100);
    const v1::LoadCounts counts =
        store_.Upsert("d", MakeRows({"k", "v"}, rows), options).load().counts();
    ASSERT_EQ(counts.unchanged(), unchanged) << night;
    ASSERT_EQ(counts.deleted(), std::ranges::count_if(before, [&](const auto& member) {
                return !live.contains(member.first);
              }));
  }
}

TEST_F(UnchangedRow, IsNotReadBackFromAnErasedRecord) {
  const auto response = Load({{"K", "a"}}, [&] {
    EXPECT_EQ(store_.Cli({"erase", "d", "K"}).status, 0);
  });
  // On a busy machine, the row may be read only after the erase.
  EXPECT_TRUE(response.ok() ? response->report().load().counts().inserted() == 1
                            : absl::IsAborted(response.status()))
      << response.status();
}

}  // namespace
}  // namespace dimkey
