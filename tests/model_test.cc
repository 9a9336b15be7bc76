// Random histories against the model. DIMKEY_SEEDS=FIRST:END runs other seeds, or replays one.
#include "tests/model.h"

#include <random>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tests/harness.h"

namespace dimkey {
namespace {

const Texts kMembers = {"K", "L", "M", "N"};
constexpr int kDays = 9;

// The member and day of each lookup, and the key it gave.
using Answers = std::map<std::pair<std::string, Micros>, SurrogateKey>;
using ExportedTable = std::map<std::string, NamedRow>;  // By surrogate key.

class History {
 public:
  History(Harness& store, int seed)
      : store_(store),
        random_(seed),
        name_(absl::StrCat("d", seed)),
        sequenced_(seed % 4 == 0),
        undated_(seed % 4 == 1),
        has_previous_(seed % 8 < 4) {
    model_.reaches_back = seed % 3 != 0 || undated_;
    ApplySchema();
  }

  void Play(int steps) {
    for (int step = 0; step < steps && !testing::Test::HasFailure(); ++step) {
      const int choice = Below(20);
      const bool undo = choice < 2 && !load_ids_.empty();
      std::optional<v1::LoadReport> report;
      if (undo) {
        report = Undo();
      } else if (choice == 2) {
        Infer();
      } else if (choice == 3) {
        ChangeSchema();
      } else {
        report = choice < 10 && undated_ ? LoadUndated() : Load(choice < 10 && !sequenced_);
      }
      Check(report, undo);
    }
    if (!testing::Test::HasFailure()) ChangeTypes();
    v1::VerifyRequest request;
    request.set_dimension(name_);
    EXPECT_THAT(Ok(store_.client().Verify(request)).problems(), testing::IsEmpty());
    if (testing::Test::HasFailure()) std::cout << "The steps were:\n" << trace_;
  }

 private:
  int Below(int limit) { return static_cast<int>(random_() % limit); }
  std::string Shown(const std::string& column) const {
    return column == "b" && renamed_ ? "c" : column;
  }

  void ApplySchema(const std::map<std::string, int>& types = {}) {
    Texts attributes;
    for (const std::string& column : columns_) {
      const int usual = Model::IsType2(column) ? 2 : column == "z" ? 0 : 1;
      const int scd = types.contains(column) ? types.at(column) : usual;
      attributes.push_back(absl::StrCat("{name: ", Shown(column), ", scd: ", scd,
                                        column == "s" && scd == 1 ? ", scope: current" : "",
                                        Shown(column) != column ? ", renamed_from: b}" : "}"));
    }
    if (types.empty() && has_previous_) attributes.push_back("{name: was, previous_of: a}");
    if (types.empty()) attributes.push_back("{name: is, current_of: a}");
    trace_ += absl::StrJoin(attributes, " ") + "\n";
    store_.Apply(absl::StrCat("dimensions: [{name: ", name_,
                              ", key: [{name: k}], on_unknown: infer, first_version: ",
                              model_.reaches_back ? "beginning" : "observed", ", attributes: [",
                              absl::StrJoin(attributes, ", "), "]}]"));
  }

  void ChangeSchema() {
    const std::string column = Texts{"n", "b", "e"}[Below(3)];
    if (column == "b" && columns_.contains("b") && !renamed_) {
      renamed_ = true;
    } else if (!columns_.insert(column).second) {
      columns_.erase(column);
    }
    ApplySchema();
  }

  // Every key, interval and value stays as it is.
  void ChangeTypes() {
    for (int round = 0; round < 2; ++round) {
      std::map<std::string, int> types;
      for (const std::string& column : columns_) types[column] = Below(3);
      ApplySchema(types);
      for (const NamedRow& row : store_.Export(name_)) {
        NamedRow& before = table_.at(row.at(name_ + "_key"));
        for (const auto& [column, value] : row) {
          if (column == "updated_by_load" || column == "change_reason" || row.at("version").empty())
            continue;
          EXPECT_EQ(value, before[column]) << column << " of " << row.at(name_ + "_key");
        }
      }
    }
  }

  Values RandomValues(const Texts& columns) {
    Values values;
    for (const std::string& column : columns)
      values[column] = Texts{"x", "x", "x", "x", "y", ""}[Below(6)];
    return values;
  }

  Texts RandomColumns(bool may_be_partial) {
    const bool partial = may_be_partial && Below(3) == 0;
    Texts columns;
    for (const std::string& column : columns_) {
      if (!partial || Below(2) == 0) columns.push_back(column);
    }
    return columns;
  }

  v1::LoadReport Send(const ModelLoad& load, const Texts& columns, v1::UpsertOptions options) {
    Texts names = {"k", "t", "q", "op"};
    names.insert(names.end(), columns.begin(), columns.end());
    std::vector<Texts> rows;
    for (const ModelRow& row : load.rows) {
      rows.push_back(
          {row.key, FormatTime(row.time), absl::StrCat(row.sequence), row.deleted ? "D" : "U"});
      for (const std::string& column : columns) rows.back().push_back(row.values.at(column));
    }
    options.set_op_column("op");
    options.set_partial(columns.size() < columns_.size());
    absl::StrAppend(&trace_, options.ShortDebugString(), "\n  ", absl::StrJoin(names, ","), "\n");
    for (const Texts& row : rows) absl::StrAppend(&trace_, "  ", absl::StrJoin(row, ","), "\n");
    v1::LoadReport report = store_.Upsert(name_, MakeRows(names, rows), options);
    load_ids_.push_back(report.load().id());
    return report;
  }

  v1::LoadReport Load(bool snapshot) {
    ModelLoad load;
    v1::UpsertOptions options;
    if (snapshot) {
      load.snapshot = Below(kDays) * kDay;
      options.set_at(FormatTime(*load.snapshot));
      options.mutable_snapshot()->set_max_expire_percent(100);
    } else {
      options.set_time_column("t");
      if (sequenced_) options.set_sequence_column("q");
    }
    const Texts columns = RandomColumns(true);
    for (const std::string& key : kMembers) {
      std::set<std::pair<Micros, int>> used;
      // Only a backfilled snapshot has N.
      const int count = snapshot ? int{Below(4) > 0 && (key != "N" || *load.snapshot < 3 * kDay)}
                        : key == "N" ? 0
                                     : Below(3);
      for (int i = 0; i < count; ++i) {
        ModelRow row{key, load.snapshot.value_or(Below(kDays) * kDay), sequenced_ ? Below(3) : 0,
                     !snapshot && Below(5) == 0, RandomValues(columns)};
        // Snapshots often repeat what is known, and then they store nothing.
        const auto states = model_.States(key);
        if (const auto after = states.upper_bound(row.time);
            snapshot && after != states.begin() && Below(3) > 0) {
          for (const auto& [column, value] : std::prev(after)->second.values) {
            if (row.values.contains(column)) row.values[column] = value;
          }
        }
        if (used.emplace(row.time, row.sequence).second) load.rows.push_back(row);
      }
    }
    std::shuffle(load.rows.begin(), load.rows.end(), random_);
    model_.loads.push_back(load);
    return Send(load, columns, options);
  }

  v1::LoadReport LoadUndated() {
    const Texts columns = RandomColumns(false);
    ModelRow row{kMembers[Below(4)], 0, 0, Below(5) == 0, RandomValues(columns)};
    v1::LoadReport report = Send({{row}, {}}, columns, {});
    const auto states = model_.States(row.key);
    bool changes = !row.deleted;
    if (!states.empty() && !states.rbegin()->second.deleted) {
      const Values& known = states.rbegin()->second.values;
      const bool has_z = !model_.Versions(row.key).back().values.at("z").empty();
      changes =
          row.deleted || std::any_of(row.values.begin(), row.values.end(), [&](const auto& cell) {
            return !known.contains(cell.first) ||
                   (known.at(cell.first) != cell.second && !(cell.first == "z" && has_z));
          });
    }
    row.time = states.empty() ? kBeginningOfTime - 1 : FromTimestamp(report.load().time());
    model_.loads.push_back({changes ? std::vector{row} : std::vector<ModelRow>(), {}});
    return report;
  }

  v1::LoadReport Undo() {
    trace_ += "undo\n";
    v1::UndoRequest request;
    request.set_dimension(name_);
    request.set_load_id(load_ids_.back());
    load_ids_.pop_back();
    model_.loads.pop_back();
    return Ok(store_.Step().Undo(request)).report();
  }

  void Infer() {
    const std::string& key = kMembers[Below(4)];
    trace_ += "infer " + key + "\n";
    const SurrogateKey given = store_.Lookup(MakeLookup(name_, {key, key}))[1];
    if (model_.Versions(key).empty()) {
      EXPECT_GT(given, 0);
    }
  }

  void Check(const std::optional<v1::LoadReport>& report, bool undo) {
    ExportedTable table;
    for (const NamedRow& row : store_.Export(name_))
      EXPECT_TRUE(table.emplace(row.at(name_ + "_key"), row).second);
    CheckVersions(table);
    CheckKeys(table, undo);
    // A reader that merges what changed since its last revision has the whole table.
    for (const NamedRow& row : store_.Export(name_, revision_))
      table_[row.at(name_ + "_key")] = row;
    for (const auto& [key, row] : table) {
      for (const auto& [column, value] : row)
        EXPECT_EQ(table_[key][column], value) << column << " of " << key;
    }
    revision_ = Ok(store_.client().GetStatus()).dimensions(0).revision();
    CheckLookups(table, report);
  }

  void CheckVersions(const ExportedTable& table) {
    for (const std::string& key : kMembers) {
      Texts expected;
      for (ModelVersion& version : model_.Versions(key)) {
        expected.push_back(absl::StrCat(expected.size() + 1, " ", FormatTime(version.from), " ",
                                        FormatTime(version.to)));
        for (const std::string& column : columns_)
          absl::StrAppend(&expected.back(), " ", column, "=", version.values[column]);
      }
      Texts actual;
      for (const auto& [surrogate, row] : table) {
        if (row.at("k") != key || row.at("version").empty()) continue;
        if (row.at("is_inferred") == "true" && expected.empty()) continue;
        actual.push_back(
            absl::StrCat(row.at("version"), " ", row.at("valid_from"), " ", row.at("valid_to")));
        for (const std::string& column : columns_)
          absl::StrAppend(&actual.back(), " ", column, "=", row.at(Shown(column)));
      }
      EXPECT_THAT(actual, testing::UnorderedElementsAreArray(expected)) << key;
    }
  }

  // No key is lost or skipped, or comes to mean something else. Undo may only unset what was
  // filled.
  void CheckKeys(const ExportedTable& table, bool undo) {
    for (size_t key = 1; key < table.size(); ++key) EXPECT_TRUE(table.contains(absl::StrCat(key)));
    for (const auto& [key, before] : table_) {
      ASSERT_TRUE(table.contains(key));
      const NamedRow& now = table.at(key);
      for (const char* column : {"k", "a", "b", "c", "n"}) {
        if (!before.contains(column) || before.at(column).empty() || !now.contains(column))
          continue;
        if (undo && now.at(column).empty()) continue;
        EXPECT_EQ(now.at(column), before.at(column)) << key;
      }
    }
  }

  // Lookups agree with the table, and the restatements are exactly the answers that changed.
  void CheckLookups(const ExportedTable& table, const std::optional<v1::LoadReport>& report) {
    v1::LookupRequest request = MakeLookup(name_, {});
    request.set_dry_run(true);
    Answers answers;
    for (const std::string& key : kMembers) {
      for (Micros time = -kDay; time <= kDays * kDay; time += kDay) {
        AppendText(*request.mutable_keys(0), key);
        AppendText(*request.mutable_times(), FormatTime(time));
        answers[{key, time}] = kUnknownKey;
        for (const auto& [surrogate, row] : table) {
          if (row.at("k") == key && row.at("valid_from") <= FormatTime(time) &&
              FormatTime(time) < row.at("valid_to")) {
            answers[{key, time}] = std::stoll(surrogate);
          }
        }
      }
    }
    const v1::LookupResponse response = Ok(store_.client().Lookup(request));
    for (int i = 0; const auto& [asked, key] : answers) {
      EXPECT_EQ(response.result().keys(i++), key);
      if (!report || !answers_.contains(asked) || answers_[asked] == kUnknownKey) continue;
      SurrogateKey restated = answers_[asked];
      for (const v1::Restatement& r : report->restatements()) {
        if (r.member() != asked.first || asked.second < FromTimestamp(r.from()) ||
            asked.second >= FromTimestamp(r.to()))
          continue;
        EXPECT_EQ(r.old_key(), answers_[asked]);
        EXPECT_NE(r.new_key(), r.old_key());
        restated = r.new_key();
      }
      EXPECT_EQ(restated, key);
    }
    answers_ = answers;
  }

  Harness& store_;
  std::mt19937 random_;
  const std::string name_;
  const bool sequenced_;
  const bool undated_;
  const bool has_previous_;  // Without, an export of changes reads only the end of a history.
  std::set<std::string> columns_ = {"a", "b", "e", "s", "z"};
  bool renamed_ = false;
  Model model_;
  Texts load_ids_;
  ExportedTable table_;
  uint64_t revision_ = 0;
  Answers answers_;
  std::string trace_;
};

using ModelTest = InEveryMode;

TEST_P(ModelTest, AgreesOnRandomHistories) {
  const bool reopens = GetParam() == Mode::kRestarted || GetParam() == Mode::kEmbedded;
  int first = static_cast<int>(GetParam()) * 100;
  int end = first + (reopens ? 4 : GetParam() == Mode::kReplicas ? 12 : 48);
  if (const char* given = std::getenv("DIMKEY_SEEDS")) {
    const std::pair<std::string, std::string> range = absl::StrSplit(given, ':');
    first = std::stoi(range.first);
    end = std::stoi(range.second);
  }
  for (int seed = first; seed < end && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("DIMKEY_SEEDS=", seed, ":", seed + 1));
    Harness store(GetParam());
    History(store, seed).Play(20);
  }
}

TEST_P(ModelTest, OrderAndBatchingDoNotMatter) {
  std::mt19937 random(static_cast<int>(GetParam()));
  // Each step is a snapshot, or one row for each of some members. Values differ in spelling too.
  std::vector<std::pair<v1::UpsertOptions, v1::Batch>> steps(14);
  for (int day = 0; auto& [options, batch] : steps) {
    options.set_at(FormatDay(day++));
    options.set_op_column("op");
    options.set_partial(true);
    if (random() % 2 == 0) options.mutable_snapshot()->set_max_expire_percent(100);
    std::vector<Texts> rows;
    for (int member = 0; member < 60; ++member) {
      const auto value = [&] { return Texts{"x", "x", "x", "x", "x", "X", "y", ""}[random() % 8]; };
      if (random() % 4 == 0) continue;
      rows.push_back({absl::StrCat(random() % 9 == 0 ? "M" : "m", member),
                      random() % 9 == 0 ? "D" : "U", value(), value(), value()});
    }
    batch = MakeRows({"k", "op", "a", "e", "z"}, rows);
    if (random() % 3 == 0)
      batch.mutable_columns()->DeleteSubrange(static_cast<int>(2 + random() % 3), 1);
  }
  std::optional<std::set<NamedRow>> first;
  for (const char* name : {"d", "e", "f", "g"}) {
    store_.Apply(absl::StrCat(
        "dimensions: [{name: ", name, ", key: [{name: k, ignore: case}], attributes: ",
        "[{name: a, ignore: case}, {name: e, scd: 1, ignore: case}, {name: z, scd: 0}]}]"));
    for (const auto& [options, batch] : steps) store_.Upsert(name, batch, options);
    const std::set<NamedRow> history = HistoryOf(store_, name);
    EXPECT_EQ(history, first.value_or(history));
    first = history;
    std::shuffle(steps.begin(), steps.end(), random);
  }
  EXPECT_GT(first->size(), 200);
}

INSTANTIATE_TEST_SUITE_P(All, ModelTest, kAllModes, testing::PrintToStringParamName());

}  // namespace
}  // namespace dimkey
