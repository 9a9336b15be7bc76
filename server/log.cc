#include "server/log.h"

#include <spdlog/sinks/stdout_sinks.h>

#include <nlohmann/json.hpp>

#include "core/display.h"

namespace dimkey {

std::shared_ptr<spdlog::logger> MakeLogger(spdlog::level::level_enum level) {
  auto logger = std::make_shared<spdlog::logger>("dimkeyd",
                                                 std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})",
                      spdlog::pattern_time_type::utc);
  logger->set_level(level);
  return logger;
}

void Log(spdlog::logger& logger, spdlog::level::level_enum level, const char* event,
         std::initializer_list<LogField> fields) {
  if (!logger.should_log(level)) return;
  std::string line = absl::StrCat(R"("event":")", event, "\"");
  for (const auto& [name, value] : fields) {
    const string_view* text = std::get_if<string_view>(&value);
    absl::StrAppend(&line, ",\"", name, "\":",
                    text == nullptr ? absl::StrCat(std::get<uint64_t>(value))
                                    : nlohmann::json(ValidText(*text)).dump(-1, ' ', true));
  }
  logger.log(level, spdlog::string_view_t(line));
}

}  // namespace dimkey
