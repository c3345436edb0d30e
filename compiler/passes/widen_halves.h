#pragma once

#include "compiler/ir/graph.h"
#include "compiler/passes/pass_manager.h"

namespace kiln::compiler {

// Makes all arithmetic on 16-bit floats work in float32, and keeps its results in float32 from one
// node to the next, as ONNX Runtime does on a CPU. A value is rounded only where the model itself
// casts it, which such a cast says with the attribute `rounds`, and where it leaves the graph or
// enters control flow. Data that is only moved stays narrow, and so do the weights of contractions.
bool WidenHalves(Graph& graph, PassListener& listener);

}  // namespace kiln::compiler
