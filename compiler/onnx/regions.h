#pragma once

// Helpers that build `if` and `loop` nodes and their regions.

#include <functional>
#include <map>

#include "compiler/onnx/onnx_node.h"

namespace kiln::compiler {

// A region being built inside the translation of a node.
class Body {
 public:
  explicit Body(OnnxNode& outer);

  // Returns the builder that appends to the region. It has the outer node's attributes, but no
  // inputs.
  OnnxNode& node() { return inner_; }
  // Returns the value that stands for `outer` inside the region. Constants, iotas and weights are
  // copied in, and other tensors become inputs. What is known about its elements stays known.
  Value Capture(Value outer);
  // Imports one of the node's graph attributes into the region.
  Values Import(const std::string& attribute, const Values& inputs);

  // Moves the region into `holder`, and appends the captured values to its operands. The body must
  // not be used afterwards.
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

// Appends an `if` node and returns its results. `build` is called once for each branch. Dimensions
// in which the branches' results differ become new symbols.
Values BuildIf(OnnxNode& n, const Expr& condition,
               const std::function<Values(Body&, bool then)>& build);

// What the body of a loop produces. The loop continues while `again` is above zero.
struct Iteration {
  Values carried;
  Values stacked;  // Each is stacked over the iterations, along a new first axis.
  Expr again = 1;
};
using BuildIteration = std::function<Iteration(Body&, const Expr& counter, const Values& carried)>;

// Appends a loop that runs at most `limit` iterations, and none unless `start` is above zero.
// Returns the final carried values and then the stacked ones. If a carried value changes its shape
// in the body, those dimensions become symbols and `build` is called again.
Values BuildLoop(OnnxNode& n, const Expr& limit, const Expr& start, const Values& initial,
                 const BuildIteration& build);

}  // namespace kiln::compiler
