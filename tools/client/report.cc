#include "tools/client/report.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

namespace kiln {

std::vector<std::pair<std::string, int64_t>> BlockingOperators(const Report& report) {
  std::map<std::string, std::set<std::string>> blocked;
  for (const ModelResult& model : report.models) {
    for (const std::string& op : model.unsupported_ops) blocked[op].insert(model.name);
  }
  std::vector<std::pair<std::string, int64_t>> ranking;
  ranking.reserve(blocked.size());
  for (const auto& [op, models] : blocked) ranking.emplace_back(op, models.size());
  std::ranges::stable_sort(ranking, std::greater(), [](const auto& entry) { return entry.second; });
  return ranking;
}

std::string ReportJson(const Report& report) {
  using Json = nlohmann::ordered_json;
  Json models = Json::array();
  for (const ModelResult& model : report.models) {
    models.push_back({{"name", model.name},
                      {"target", model.target},
                      {"status", model.error ? "failed" : "ok"},
                      {"error", model.error ? model.error->what() : ""},
                      {"bundle", model.bundle.string()},
                      {"bundle_digest", model.bundle_digest},
                      {"groups", model.groups},
                      {"unsupported_ops", model.unsupported_ops},
                      {"reproducer", model.reproducer.string()}});
  }
  const Json kernels = {{"distinct", report.distinct_kernels},
                        {"compiled", report.compiled_kernels},
                        {"cached", report.distinct_kernels - report.compiled_kernels}};
  const Json all = {{"version", 1},
                    {"build", report.build},
                    {"models", models},
                    {"kernels", kernels},
                    {"seconds", report.seconds}};
  return all.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace kiln
