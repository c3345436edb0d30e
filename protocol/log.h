#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

namespace kiln {

using LogField = std::pair<std::string_view, std::variant<std::string, int64_t>>;

// Nothing is logged before this is called, so that a farm inside a command stays quiet.
void StartLogging();

// Each writes one line of JSON to standard error, with the time and the level.
void LogInfo(std::string_view event, std::initializer_list<LogField> fields = {});
void LogWarning(std::string_view event, std::initializer_list<LogField> fields = {});

}  // namespace kiln
