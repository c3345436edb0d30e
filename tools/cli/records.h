#pragma once

// Prints lists of records on standard output, as tables for people or as JSON for programs.

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace kiln::cli {

void PrintJson(const nlohmann::ordered_json& value);

// Prints a table with a row for each record and a column for each of `fields`. If there are no
// records, it prints the line `if_none`.
void PrintRecords(const nlohmann::ordered_json& records, const std::vector<std::string>& fields,
                  const std::string& if_none);

}  // namespace kiln::cli
