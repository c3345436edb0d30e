// Reads and writes the EPContext nodes that stand for bundles. docs/formats.md describes them.
#pragma once

#include <filesystem>
#include <string>

#include "integrations/onnxruntime/compile_graph.h"
#include "integrations/onnxruntime/fused_node.h"
#include "integrations/onnxruntime/options.h"
#include "integrations/onnxruntime/ort.h"

namespace kiln::integrations {

// Returns whether the node is an EPContext node of Kiln's.
bool IsContextNode(const Ort::ConstNode& node);

// Opens the node's bundle. `model` is the path of its model, or empty if that came from memory.
Bundle OpenContextNode(const Ort::ConstNode& node, const std::filesystem::path& model,
                       const Options& options);

// Returns a node named `name` for a part of the model at `model`. Unless the node embeds the
// bundle, this copies the bundle to where the EPContext model will be.
Ort::Node MakeContextNode(const std::string& name, const CompiledPart& part, const Bundle& bundle,
                          const std::filesystem::path& model, const Options& options);

}  // namespace kiln::integrations
