// Runs the guide to a night's job as it is written.
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tests/harness.h"
#include "tests/postgres_server.h"

namespace dimkey {
namespace {

// The page's code blocks in one language.
Texts BlocksOf(const std::string& page, const std::string& language) {
  Texts blocks;
  for (string_view part : absl::StrSplit(ReadFile(DIMKEY_SOURCE_DIR "/docs/" + page), "```")) {
    if (absl::ConsumePrefix(&part, language + "\n")) blocks.emplace_back(part);
  }
  return blocks;
}

class Guide : public testing::Test {
 protected:
  // Returns all that the script printed.
  std::string Shell(const std::string& script) {
    Process shell({"env", "-u", "DIMKEY_SERVER", "-C", directory_.path(),
                   absl::StrCat("PATH=", Program(""), ":", PostgresProgram(""), ":/usr/bin:/bin"),
                   "PGHOST=127.0.0.1", absl::StrCat("PGPORT=", database_.port()), "PGUSER=dimkey",
                   absl::StrCat("PGPASSWORD=", PostgresServer::kPassword), "bash", "-euc", script});
    EXPECT_EQ(shell.Wait(), 0) << shell.output();
    return shell.output();
  }

  PostgresServer database_;
  TempDir directory_;
};

TEST_F(Guide, TheNightRunsAndPrintsWhatItSays) {
  std::filesystem::create_directory_symlink(DIMKEY_SOURCE_DIR "/examples", directory_ / "examples");
  std::string script;
  for (const std::string& block : BlocksOf("night.md", "sh")) script += block;
  const std::string output = Shell(script);
  const Texts shown = BlocksOf("night.md", "text");
  ASSERT_GE(shown.size(), 3);
  for (const std::string& block : shown) {
    for (const string_view line : absl::StrSplit(block, '\n')) {
      for (const string_view piece : absl::StrSplit(line, "..."))
        EXPECT_THAT(output, testing::HasSubstr(std::string(piece)));
    }
  }
  EXPECT_THAT(ReadFile(directory_ / "report.html"), testing::HasSubstr("<svg"));
}

TEST_F(Guide, TheRecipeForOtherWarehousesMerges) {
  const Texts sql = BlocksOf("warehouses.md", "sql");
  ASSERT_EQ(sql.size(), 1);
  database_.Sql(R"(
    CREATE TABLE dim_customer (customer_key bigint, customer_id text, city text, valid_from timestamptz, valid_to timestamptz, is_current boolean,
      is_inferred boolean, version bigint, change_reason text, created_by_load text, updated_by_load text))");
  WriteFile(directory_ / "merge.sql", sql[0]);
  Shell(R"(
    echo 'dimensions: [{name: customer, key: [{name: customer_id}], attributes: [{name: city}]}]' | dimkey apply -
    revision=0
    for city in Oslo Bergen; do
      printf 'customer_id,city\nC17,%s\n' $city | dimkey upsert customer -
      dimkey export customer --since $revision --out changes.csv
      psql -1 -v ON_ERROR_STOP=1 -f merge.sql postgres
      revision=2
    done)");
  EXPECT_EQ(database_.Sql("SELECT city, is_current FROM dim_customer ORDER BY customer_key"),
            "Unknown|t\nOslo|f\nBergen|t\n");
}

}  // namespace
}  // namespace dimkey
