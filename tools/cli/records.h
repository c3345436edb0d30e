#pragma once

// Lists of records on standard output, for people or for programs.

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace kiln {

void PrintJson(const nlohmann::ordered_json& value);

// These fields of each object, in columns; or the line `if_none`.
void PrintRecords(const nlohmann::ordered_json& records, const std::vector<std::string>& fields,
                  const std::string& if_none);

}  // namespace kiln
