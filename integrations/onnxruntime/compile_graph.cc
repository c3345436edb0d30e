#include "integrations/onnxruntime/compile_graph.h"

#include <format>
#include <fstream>
#include <iterator>
#include <nlohmann/json.hpp>
#include <sstream>

#include "integrations/onnxruntime/graph_file.h"
#include "kiln/compile.h"

namespace kiln::integrations {

CompiledGraph CompileGraph(const Ort::ConstGraph& graph, const Options& options,
                           const std::filesystem::path& folder) {
  const std::filesystem::path report = folder / "report.json";
  std::vector<std::string> words = {options.command, "compile", WriteGraph(graph, folder)};
  words.insert(words.end(), {"--format=onnxruntime", "--quiet", "-o", folder, "--report", report});
  words.insert(words.end(), options.flags.begin(), options.flags.end());
  CompiledGraph compiled;
  if (std::string printed = detail::RunCommand(words, options.environment); !printed.empty())
    compiled.warnings.push_back(std::move(printed));

  const nlohmann::json model = nlohmann::json::parse(std::ifstream(report)).at("models").at(0);
  const nlohmann::json& context = model.at("context_model");
  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  if (context.at("nodes") != nodes.size()) throw Error("the command saw another graph");
  for (const nlohmann::json& part : context.at("parts")) {
    compiled.parts.push_back({{}, part.at("bundle").get<std::string>(), part.at("bundle_digest")});
    for (const nlohmann::json& range : part.at("nodes")) {
      for (size_t i = range.at(0); i < range.at(1); ++i)
        compiled.parts.back().nodes.push_back(nodes.at(i));
    }
  }
  const auto text = [](const nlohmann::json& object, const char* field) {
    return object.at(field).get<std::string>();
  };
  for (const nlohmann::json& left : context.at("left"))
    compiled.left.push_back(std::format("{}: {}", text(left, "node"), text(left, "reason")));
  std::set<std::string> reasons = {""};
  for (const nlohmann::json& kernel : model.at("kernels")) {
    if (!reasons.insert(text(kernel, "fallback")).second) continue;
    compiled.warnings.push_back(
        std::format("{} has slower code: {}", text(kernel, "origin"), text(kernel, "fallback")));
  }
  return compiled;
}

std::set<std::string> KnownOperators(const Options& options) {
  std::istringstream names(detail::RunCommand({options.command, "ops"}));
  return {std::istream_iterator<std::string>(names), {}};
}

}  // namespace kiln::integrations
