#include "base/log.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>

namespace kiln {
namespace {

constexpr const char* kLoggerName = "kiln";

void Log(spdlog::level::level_enum level, std::string_view event,
         std::initializer_list<LogField> fields) {
  const std::shared_ptr<spdlog::logger> logger = spdlog::get(kLoggerName);
  if (!logger) return;
  nlohmann::ordered_json line = {{"event", event}};
  for (const auto& [name, value] : fields)
    std::visit([&](const auto& each) { line[name] = each; }, value);
  // The logger's pattern already supplies the opening brace, so it is cut off here.
  logger->log(level, line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace).substr(1));
}

}  // namespace

void StartLogging() {
  spdlog::stderr_logger_mt(kLoggerName)
      ->set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v)",
                    spdlog::pattern_time_type::utc);
}

void LogInfo(std::string_view event, std::initializer_list<LogField> fields) {
  Log(spdlog::level::info, event, fields);
}

void LogWarning(std::string_view event, std::initializer_list<LogField> fields) {
  Log(spdlog::level::warn, event, fields);
}

}  // namespace kiln
