// Real files: OpenFlights' routes and airports, and snapshots of the S&P 500.
#include <csignal>
#include <nlohmann/json.hpp>
#include <random>

#include "absl/strings/str_split.h"
#include "core/normalise.h"
#include "tests/harness.h"

namespace dimkey {
namespace {

TEST(PublicData, EveryMissOfTheRoutesSurvivesAKill) {
  const auto data = PublicData("openflights");
  if (!data) GTEST_SKIP() << "the openflights files are not here; see DIMKEY_TEST_DATA";
  Harness store(Mode::kEmbedded);
  store.Apply(kOpenflightsSchema);
  EXPECT_THAT(store.Cli({"upsert", "airport", *data + "airports.dat"}).err,
              testing::HasSubstr("7,698 inserted"));
  store.Stop();
  {
    Daemon daemon(store.data());
    const CliResult load = RunCommand(
        {"load", "route", *data + "routes.dat", "--out", "-", "--server", daemon.address()});
    EXPECT_EQ(daemon.Wait(SIGKILL), 128 + SIGKILL);
    EXPECT_EQ(ParseCsv(load.out).size(), 67'663);
    EXPECT_THAT(load.err, testing::HasSubstr("483 with from_key -1, 488 with to_key -1"));
  }
  std::map<std::string, std::multiset<std::string>> misses;
  for (const v1::GarbageRecord& record : store.Garbage()) {
    misses[record.reference() + (record.reason() == v1::MISS_REASON_NULL ? " null" : " unknown")]
        .insert(record.value());
  }
  Texts counts;
  for (const auto& [kind, values] : misses) {
    counts.push_back(absl::StrCat(kind, " ", values.size(), " of ",
                                  std::set(values.begin(), values.end()).size()));
  }
  EXPECT_EQ(counts, (Texts{"from_key null 220 of 1", "from_key unknown 263 of 109",
                           "to_key null 221 of 1", "to_key unknown 267 of 112"}));

  EXPECT_EQ(store.Cli({"upsert", "airport", *data + "airports-extended.dat"}).status, 0);
  std::map<std::string, int> by_status;
  for (const string_view line :
       absl::StrSplit(store.Cli({"garbage", "--json"}).out, '\n', absl::SkipEmpty())) {
    const auto group = nlohmann::json::parse(line);
    by_status[group.at("status")] += group.at("count").get<int>();
  }
  EXPECT_EQ(by_status, (std::map<std::string, int>{{"open", 441}, {"resolved", 530}}));
}

TEST(PublicData, SnapshotsGiveOneHistoryInAnyOrder) {
  const auto data = PublicData("sp500");
  if (!data) GTEST_SKIP() << "the sp500 files are not here; see DIMKEY_TEST_DATA";
  std::vector<std::filesystem::path> files;
  for (const auto& file : std::filesystem::directory_iterator(*data)) {
    if (file.path().extension() == ".csv") files.push_back(file.path());
  }
  std::sort(files.begin(), files.end());
  ASSERT_EQ(files.size(), 53);

  const std::string narrow =
      "dimensions: [{name: d, key: [{name: symbol}], attributes: [{name: name}, {name: sector}]}]";
  const std::string wide = R"(
dimensions:
  - name: d
    key: [{name: symbol}]
    attributes:
      - {name: security, renamed_from: name}
      - {name: gics_sector, renamed_from: sector}
      - {name: gics_sub_industry}
      - {name: headquarters_location}
      - {name: date_added, scd: 1}
      - {name: cik, scd: 0, type: integer}
      - {name: founded, scd: 1, scope: current})";
  // With `evolve`, the schema changes when the header does; otherwise old files are partial.
  const auto history = [&](Mode mode, bool evolve) {
    Harness store(mode);
    size_t rejected = 0;
    for (const std::filesystem::path& file : files) {
      const std::string day = file.stem();
      store.Apply(evolve && day < "2023-04-13" ? narrow : wide);
      Texts command = {"upsert",       "d",  file,        "--snapshot", "--at", day,
                       "--max-expire", "60", "--rejects", "-"};
      if (!evolve) command.push_back("--partial");
      const CliResult result = store.Cli(command);
      EXPECT_EQ(result.status, 0) << result.err;
      rejected += ParseCsv(result.out).size();
    }
    EXPECT_EQ(rejected, 8);
    EXPECT_EQ(store.Cli({"verify"}).status, 0);
    return HistoryOf(store, "d");
  };
  const std::set<NamedRow> forwards = history(Mode::kIndexed, true);
  // Each file's rows are what the history says was valid on its day.
  for (const std::filesystem::path& file : files) {
    const std::string time = file.stem().string() + "T00:00:00Z";
    std::map<std::string, std::string> valid;
    for (const NamedRow& row : forwards) {
      if (row.at("valid_from") <= time && time < row.at("valid_to"))
        valid[row.at("symbol")] = row.at("security");
    }
    for (NamedRow& row : ParseCsv(ReadFile(file))) {
      if (time < "2014-02") continue;  // These have ragged rows.
      EXPECT_EQ(Trim(valid[row["Symbol"]]), Trim(row["Name"] + row["Security"])) << file;
    }
  }
  std::reverse(files.begin(), files.end());
  EXPECT_EQ(history(Mode::kCold, false), forwards);
  std::shuffle(files.begin(), files.end(), std::mt19937(1));
  EXPECT_EQ(history(Mode::kEmbedded, false), forwards);
}

}  // namespace
}  // namespace dimkey
