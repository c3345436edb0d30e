#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

namespace kiln {

// The name and the value of one field of a structured log line.
using LogField = std::pair<std::string_view, std::variant<std::string, int64_t>>;

// Turns logging on. Until then, log calls do nothing, so that a farm that runs inside a command
// stays quiet.
void StartLogging();

// Each writes one line of JSON to standard error, with the time and the level.
void LogInfo(std::string_view event, std::initializer_list<LogField> fields = {});
void LogWarning(std::string_view event, std::initializer_list<LogField> fields = {});

}  // namespace kiln
