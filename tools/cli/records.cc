#include "tools/cli/records.h"

#include <iostream>

#include "base/text.h"
#include "tools/cli/terminal.h"

namespace kiln::cli {

void PrintJson(const nlohmann::ordered_json& value) {
  std::cout << value.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace) << "\n";
}

void PrintRecords(const nlohmann::ordered_json& records, const std::vector<std::string>& fields,
                  const std::string& if_none) {
  std::vector<std::vector<std::string>> rows = {records.empty() ? std::vector{if_none} : fields};
  for (const auto& record : records) {
    std::vector<std::string>& row = rows.emplace_back();
    for (const std::string& field : fields) {
      const auto& value = record.at(field);
      std::string text = value.is_string() ? value.get<std::string>() : value.dump();
      if (value.is_array()) text = Join(value.get<std::vector<std::string>>(), ",");
      row.push_back(value.empty() ? "-" : Printable(text));
    }
  }
  std::vector<size_t> widths(fields.size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size() + 2);
  }
  for (const auto& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i)
      std::cout << row[i] << std::string(widths[i] - row[i].size(), ' ');
    std::cout << row.back() << "\n";
  }
}

}  // namespace kiln::cli
