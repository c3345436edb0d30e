#pragma once

// Building the regions of branches and loops.

#include <functional>
#include <map>

#include "compiler/onnx/onnx_node.h"

namespace kiln {

// A region being built inside the translation of a node.
class Body {
 public:
  explicit Body(OnnxNode& outer);

  // Builds in the region. It has the outer node's attributes, and no inputs.
  OnnxNode& node() { return inner_; }
  // What stands inside for a value outside. What is known of it stays known.
  Value Capture(Value outer);
  // Imports one of the node's graph attributes into the region.
  Values Import(const std::string& attribute, const Values& inputs);

  // Adds the region to `holder`, and what it captured to the operands.
  void AttachTo(Node& holder, const Values& outputs);

 private:
  Value CaptureOnce(Value outer);

  OnnxNode& outer_;
  Graph graph_;
  Knowledge knowledge_;
  OnnxNode inner_;
  Values captured_;
  std::map<Value, Value> copies_;
};

// Dimensions in which the branches' results differ become new symbols.
Values BuildIf(OnnxNode& n, const Expr& condition,
               const std::function<Values(Body&, bool then)>& build);

struct Iteration {
  Values carried;
  Values stacked;  // Each gives a result with one more axis in front, for the iterations.
  Expr again = 1;
};
using BuildIteration = std::function<Iteration(Body&, const Expr& counter, const Values& carried)>;

// Runs at most `limit` iterations, the first only if `start` is above zero. Returns the carried
// values and then the stacked ones. `build` is called again if a carried value changes its shape.
Values BuildLoop(OnnxNode& n, const Expr& limit, const Expr& start, const Values& initial,
                 const BuildIteration& build);

}  // namespace kiln
