#pragma once

#include <filesystem>
#include <vector>

#include "integrations/onnxruntime/ort.h"

namespace kiln::integrations {

// Returns the values that a node reads, including those that its subgraphs capture.
std::vector<Ort::ConstValueInfo> ValuesReadBy(const Ort::ConstNode& node);

// Writes a graph into `folder` as a model in ONNX's JSON form, and returns that file. The nodes
// keep their order. One that another provider has taken, or whose attributes cannot be read, gets a
// domain that Kiln does not know.
std::filesystem::path WriteGraph(const Ort::ConstGraph& graph, const std::filesystem::path& folder);

}  // namespace kiln::integrations
