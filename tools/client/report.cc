#include "tools/client/report.h"

#include <nlohmann/json.hpp>

namespace kiln {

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
                      {"groups", model.groups}});
  }
  const Json kernels = {{"distinct", report.distinct_kernels},
                        {"compiled", report.compiled_kernels},
                        {"cached", report.distinct_kernels - report.compiled_kernels}};
  const Json all = {
      {"version", 1}, {"models", models}, {"kernels", kernels}, {"seconds", report.seconds}};
  return all.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace kiln
