// Rows that were no change when they arrived, in a dimension that changes before their commit.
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
