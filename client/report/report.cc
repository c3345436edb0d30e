#include "client/report/report.h"

#include <algorithm>
#include <map>
#include <set>

namespace kiln::client {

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

std::map<std::string, std::vector<const KernelFacts*>> FallbacksOf(const ModelResult& model) {
  std::map<std::string, std::vector<const KernelFacts*>> fallbacks;
  for (const KernelFacts& kernel : model.kernels) {
    if (!kernel.fallback.empty()) fallbacks[kernel.fallback].push_back(&kernel);
  }
  return fallbacks;
}

}  // namespace kiln::client
