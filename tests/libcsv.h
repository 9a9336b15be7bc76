// libcsv's reading of a text, to compare ours with.
#pragma once

#include <csv.h>

#include <optional>
#include <vector>

#include "core/base.h"

namespace dimkey {

using Records = std::vector<std::vector<std::string>>;

inline std::optional<Records> ReadWithLibcsv(string_view text, char delimiter,
                                             unsigned char options) {
  Records records(1);
  const auto field = [](void* bytes, size_t size, void* all) {
    static_cast<Records*>(all)->back().emplace_back(string_view(static_cast<char*>(bytes), size));
  };
  const auto row = [](int, void* all) { static_cast<Records*>(all)->emplace_back(); };
  csv_parser parser{};
  csv_init(&parser, options);
  csv_set_delim(&parser, delimiter);
  csv_set_space_func(&parser, [](unsigned char c) -> int { return c == ' '; });
  const bool ok =
      csv_parse(&parser, text.data(), text.size(), field, row, &records) == text.size() &&
      csv_fini(&parser, field, row, &records) == 0;
  csv_free(&parser);
  records.pop_back();
  return ok ? std::optional(records) : std::nullopt;
}

}  // namespace dimkey
