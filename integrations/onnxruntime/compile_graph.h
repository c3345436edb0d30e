// Has the `kiln` command divide and compile a graph.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "integrations/onnxruntime/options.h"
#include "integrations/onnxruntime/ort.h"

namespace kiln::integrations {

struct CompiledPart {
  std::vector<Ort::ConstNode> nodes;
  std::filesystem::path bundle;
  std::string digest;  // The bundle's, in hexadecimal.
};

struct CompiledGraph {
  std::vector<CompiledPart> parts;
  std::vector<std::string> left;      // Each names a node that ONNX Runtime keeps, and says why.
  std::vector<std::string> warnings;  // About the remote cache, and about slower code.
};

// Leaves the bundles in `folder`. Throws if the command fails.
CompiledGraph CompileGraph(const Ort::ConstGraph& graph, const Options& options,
                           const std::filesystem::path& folder);

// Returns the operators that the command knows, each with its domain and a dot in front unless that
// is the default one.
std::set<std::string> KnownOperators(const Options& options);

}  // namespace kiln::integrations
