#include "client/report/report_file.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/atomic_file.h"
#include "base/mapped_file.h"

namespace kiln::client {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;
using Status = RunResult::Status;
using StatusNames = std::array<std::string_view, 4>;

constexpr int kReportVersion = 1;
constexpr size_t kMaxReportBytes = size_t{256} << 20;
constexpr StatusNames kCheckNames = {"", "not checked", "failed", "passed"};
constexpr StatusNames kBenchNames = {"", "not timed", "failed", "timed"};

std::string SeenFrom(const fs::path& folder, const fs::path& path) {
  return path.empty() ? "" : fs::proximate(fs::absolute(path), folder).string();
}

Json RunJson(const RunResult& run, const StatusNames& names, const Json& figures) {
  if (run.status == Status::kNotAsked) return nullptr;
  Json json = {{"status", names.at(static_cast<size_t>(run.status))},
               {"message", run.message},
               {"host", run.host}};
  json.update(figures);
  return json;
}

Json ContextJson(const ContextResult& context) {
  Json parts = Json::array();
  for (const ContextResult::Part& part : context.parts) {
    std::vector<std::pair<int, int>> ranges;
    for (const int node : part.nodes) {
      if (ranges.empty() || ranges.back().second != node) ranges.emplace_back(node, node);
      ++ranges.back().second;
    }
    parts.push_back({{"bundle", part.bundle.string()},
                     {"bundle_digest", part.bundle_digest},
                     {"nodes", ranges}});
  }
  Json left = Json::array();
  for (const auto& [node, reason] : context.left)
    left.push_back({{"node", node}, {"reason", reason}});
  return {
      {"path", context.path.string()}, {"nodes", context.nodes}, {"parts", parts}, {"left", left}};
}

Json CheckJson(const CheckResult& check) {
  return RunJson(check, kCheckNames,
                 {{"error", check.error ? Json(*check.error) : Json()},
                  {"tolerance", check.tolerance},
                  {"against", check.against}});
}

Json BenchJson(const BenchResult& bench) {
  const bool timed = bench.status == Status::kPassed;
  const Spread& time = bench.milliseconds;
  return RunJson(bench, kBenchNames,
                 {{"median_ms", timed ? Json(time.median) : Json()},
                  {"quartiles_ms", timed ? Json{time.low, time.high} : Json()},
                  {"threads", bench.threads}});
}

Json PeerJson(const PeerResult& peer) {
  if (peer.check.status == Status::kNotAsked && peer.bench.status == Status::kNotAsked)
    return nullptr;
  const bool timed = peer.bench.status == Status::kPassed;
  return {{"check", CheckJson(peer.check)},
          {"optimised", peer.optimised},
          {"reference_agrees_with", peer.reference_agrees_with},
          {"bench", BenchJson(peer.bench)},
          {"speedup", timed ? Json(peer.speedup.median) : Json()},
          {"speedup_quartiles", timed ? Json{peer.speedup.low, peer.speedup.high} : Json()},
          {"rounds", peer.rounds},
          {"shapes", peer.shapes}};
}

// Reads the fields of one JSON object. A field that is absent or null keeps its default.
class Fields {
 public:
  explicit Fields(const nlohmann::json& object) : object_(object) {
    Require(object.is_object(), "it must be an object");
  }

  template <typename T>
  bool Read(const char* name, T& value) const {
    return Within(name, [&](const nlohmann::json& field) { field.get_to(value); });
  }

  template <typename T>
  T Needed(const char* name) const {
    T value{};
    Require(Read(name, value), "'", name, "' is missing");
    return value;
  }

  bool Within(const char* name, const std::function<void(const nlohmann::json&)>& read) const try {
    const auto field = object_.find(name);
    if (field == object_.end() || field->is_null()) return false;
    read(*field);
    return true;
  } catch (const nlohmann::json::exception&) {
    throw InvalidInput("'", name, "' has the wrong type");
  } catch (const Error& error) {
    throw error.In(name);
  }

  bool Each(const char* name, const std::function<void(const Fields&)>& read) const {
    return Within(name, [&](const nlohmann::json& list) {
      Require(list.is_array(), "it must be a list");
      for (size_t i = 0; i < list.size(); ++i) try {
          read(Fields(list[i]));
        } catch (const Error& error) {
          throw error.In(Cat("entry ", i));
        }
    });
  }

 private:
  const nlohmann::json& object_;
};

void ReadRun(const Fields& fields, const StatusNames& names, RunResult& run) {
  const auto* name =
      std::find(names.begin() + 1, names.end(), fields.Needed<std::string>("status"));
  Require(name != names.end(), "its 'status' is unknown");
  run.status = static_cast<Status>(name - names.begin());
  fields.Read("message", run.message);
}

KernelFacts ReadKernel(const Fields& fields) {
  KernelFacts kernel{fields.Needed<std::string>("name"),     fields.Needed<std::string>("key"),
                     fields.Needed<std::string>("origin"),   fields.Needed<int64_t>("launches"),
                     fields.Needed<std::string>("schedule"), fields.Needed<std::string>("code")};
  kernel.fallback_is_known = fields.Read("fallback", kernel.fallback);
  return kernel;
}

ModelResult ReadModel(const Fields& fields, const fs::path& folder) {
  ModelResult model{fields.Needed<std::string>("name"), fields.Needed<std::string>("target")};
  const auto read_path = [&](const Fields& from, const char* name, fs::path& path) {
    if (std::string text; from.Read(name, text) && !text.empty()) path = folder / text;
  };
  if (std::string error; fields.Needed<std::string>("status") != "ok") {
    fields.Read("error", error);
    model.error = InvalidInput(error);
  }
  fields.Read("expect_failure", model.test.expect_failure);
  read_path(fields, "bundle_from_report", model.bundle);
  fields.Read("bundle_digest", model.bundle_digest);
  fields.Read("source_digest", model.source_digest);
  fields.Read("compiler", model.compiler);
  fields.Read("options", model.options);
  fields.Read("tuning", model.tuning);
  fields.Read("launches", model.groups);
  fields.Read("code_bytes", model.code_bytes);
  fields.Read("weight_bytes", model.weight_bytes);
  fields.Read("planned_memory_bytes", model.planned_memory_bytes);
  fields.Within("check", [&](const nlohmann::json& json) {
    const Fields check(json);
    ReadRun(check, kCheckNames, model.check);
    check.Read("tolerance", model.check.tolerance);
    check.Read("against", model.check.against);
    if (double error = 0; check.Read("error", error)) model.check.error = error;
  });
  fields.Within("bench", [&](const nlohmann::json& json) {
    ReadRun(Fields(json), kBenchNames, model.bench);
    Fields(json).Read("threads", model.bench.threads);
  });
  fields.Within(kOnnxRuntime, [&](const nlohmann::json& json) {
    Fields(json).Within("check", [&](const nlohmann::json& check) {
      ReadRun(Fields(check), kCheckNames, model.peer.check);
    });
  });
  fields.Within("inputs", [&](const nlohmann::json& json) {
    const Fields inputs(json);
    read_path(inputs, "test_data", model.test.data);
    inputs.Read("ranges", model.test.ranges);
    inputs.Read("test_dims", model.test.dimensions);
  });
  fields.Each("kernels",
              [&](const Fields& kernel) { model.kernels.push_back(ReadKernel(kernel)); });
  return model;
}

}  // namespace

Json JsonOfModel(const ModelResult& model, const fs::path& folder) {
  Json kernels = Json::array();
  for (const KernelFacts& kernel : model.kernels) {
    kernels.push_back({{"name", kernel.name},
                       {"key", kernel.key},
                       {"origin", kernel.origin},
                       {"launches", kernel.launches},
                       {"schedule", kernel.schedule},
                       {"code", kernel.code},
                       {"fallback", kernel.fallback}});
  }
  return {{"name", model.name},
          {"target", model.target},
          {"status", model.error ? "failed" : "ok"},
          {"error", model.error ? model.error->what() : ""},
          {"expect_failure", model.test.expect_failure},
          {"bundle", model.bundle.string()},
          {"bundle_from_report", SeenFrom(folder, model.bundle)},
          {"bundle_digest", model.bundle_digest},
          {"source_digest", model.source_digest},
          {"compiler", model.compiler},
          {"options", model.options},
          {"tuning", model.tuning},
          {"groups", model.groups},
          {"launches", model.groups},
          {"code_bytes", model.code_bytes},
          {"weight_bytes", model.weight_bytes},
          {"planned_memory_bytes", model.planned_memory_bytes},
          {"compile_seconds", model.compile_seconds},
          {"unsupported_ops", model.unsupported_ops},
          {"reproducer", model.reproducer.string()},
          {"check", CheckJson(model.check)},
          {"bench", BenchJson(model.bench)},
          {kOnnxRuntime, PeerJson(model.peer)},
          {"inputs",
           {{"test_data", SeenFrom(folder, model.test.data)},
            {"ranges", model.test.ranges},
            {"test_dims", model.test.dimensions}}},
          {"context_model", model.context ? ContextJson(*model.context) : Json()},
          {"kernels", kernels}};
}

ModelResult ModelOfJson(const nlohmann::json& json, const fs::path& folder) {
  return ReadModel(Fields(json), folder);
}

void WriteReport(const fs::path& path, const Report& report) {
  Json models = Json::array();
  for (const ModelResult& model : report.models)
    models.push_back(JsonOfModel(model, fs::absolute(path).parent_path()));
  const Json kernels = {{"distinct", report.distinct_kernels},
                        {"compiled", report.compiled_kernels},
                        {"cached", report.distinct_kernels - report.compiled_kernels}};
  Json differing = Json::array();
  for (const DifferingKernel& kernel : report.differing_kernels)
    differing.push_back(
        {{"key", kernel.key}, {"model", kernel.model}, {"supplier", kernel.supplier}});
  const Json peer = report.peer
                        ? Json{{"version", report.peer->version}, {"python", report.peer->python}}
                        : Json();
  const Json all = {{"version", kReportVersion},
                    {"build", report.build},
                    {"models", models},
                    {"kernels", kernels},
                    {"audit", {{"kernels", report.audited_kernels}, {"different", differing}}},
                    {kOnnxRuntime, peer},
                    {"tuning", report.tuning},
                    {"warning", report.warning},
                    {"seed", report.seed},
                    {"seconds", report.seconds}};
  WriteFile(path, all.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

Report ReadReport(const fs::path& path) try {
  const MappedFile file(path);
  Require(file.bytes().size() <= kMaxReportBytes, "the file is past the limit of ",
          kMaxReportBytes >> 20, " MiB");
  const nlohmann::json json = nlohmann::json::parse(file.bytes());
  const Fields fields(json);
  int version = 0;
  fields.Read("version", version);
  Require(version == kReportVersion, "it is no report of version ", kReportVersion,
          ", as kiln compile --report writes");
  Report report;
  fields.Read("seed", report.seed);
  const auto add = [&](const Fields& model) {
    report.models.push_back(ReadModel(model, path.parent_path()));
  };
  Require(fields.Each("models", add), "'models' is missing");
  return report;
} catch (const nlohmann::json::exception& error) {
  throw InvalidInput(path.string(), ": a report is JSON in UTF-8, and this is not: ", error.what());
} catch (const Error& error) {
  throw error.In(path.string());
}

}  // namespace kiln::client
