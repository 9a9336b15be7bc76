// The history rules, written plainly: keep every observation, and work all out again each time.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/time.h"

namespace dimkey {

// By column. A column that is absent is unset.
using Values = std::map<std::string, std::string>;

struct ModelRow {
  std::string key;
  Micros time = 0;
  int sequence = 0;
  bool deleted = false;
  Values values;
};

struct ModelLoad {
  std::vector<ModelRow> rows;
  std::optional<Micros> snapshot;
};

struct ModelVersion {
  Micros from;
  Micros to;
  Values values;
};

// Columns a, b and n are type 2; e is type 1; s is type 1 with scope current; z is type 0.
struct Model {
  static bool IsType2(const std::string& name) { return name == "a" || name == "b" || name == "n"; }

  // What counts at each time, with partial rows filled in.
  std::map<Micros, ModelRow> States(const std::string& key) const {
    std::vector<ModelRow> rows;
    for (const ModelLoad& load : loads) {
      const size_t before = rows.size();
      std::copy_if(load.rows.begin(), load.rows.end(), std::back_inserter(rows),
                   [&](const ModelRow& row) { return row.key == key; });
      if (load.snapshot && rows.size() == before)
        rows.push_back({key, *load.snapshot, 0, true, {}});
    }
    std::stable_sort(rows.begin(), rows.end(), [](const ModelRow& x, const ModelRow& y) {
      return std::pair(x.time, x.sequence) < std::pair(y.time, y.sequence);
    });
    std::map<Micros, ModelRow> states;
    Values known;
    for (ModelRow& row : rows) {
      if (row.deleted) row.values.clear();
      row.values.merge(known);
      known = row.values;
      states[row.time] = row;
    }
    return states;
  }

  std::vector<ModelVersion> Versions(const std::string& key) const {
    std::vector<ModelVersion> versions;
    Values shared;
    for (const auto& [time, state] : States(key)) {
      bool open = !versions.empty() && versions.back().to == kEndOfTime;
      const auto differs = [&, &now = state.values](const auto& was) {
        return IsType2(was.first) && now.at(was.first) != was.second;
      };
      if (open && (state.deleted || std::any_of(versions.back().values.begin(),
                                                versions.back().values.end(), differs))) {
        versions.back().to = time;
        open = false;
      }
      if (state.deleted) continue;
      if (!open)
        versions.push_back(
            {versions.empty() && reaches_back ? kBeginningOfTime : time, kEndOfTime, {}});
      versions.back().values = state.values;
      if (state.values.contains("e")) shared["e"] = state.values.at("e");
      if (state.values.contains("z") && shared["z"].empty()) shared["z"] = state.values.at("z");
    }
    for (ModelVersion& version : versions) {
      for (const char* name : {"e", "z"}) version.values[name] = shared[name];
    }
    return versions;
  }

  bool reaches_back = true;
  std::vector<ModelLoad> loads;
};

}  // namespace dimkey
