#pragma once

// Helpers that build `if` and `loop` nodes and their regions.

#include <functional>
#include <map>

#include "compiler/operators/onnx_node.h"

namespace kiln::compiler {

// A region being built inside the translation of a node.
class Body {
 public:
  // An inline body is no region: its nodes are appended where the outer node's are.
  enum Placement : uint8_t { kRegion, kInline };

  explicit Body(OnnxNode& outer, Placement placement = kRegion);

  // Returns the builder that appends to the region. It has the outer node's attributes, but no
  // inputs.
  OnnxNode& node() { return is_inline_ ? outer_ : inner_; }
  // Returns the value that stands for `outer` inside the region. Constants, iotas, weights and
  // small
  // functions of them are copied in, and other tensors become inputs. What is known about its
  // elements stays known.
  Value Capture(Value outer);
  // Imports one of the node's graph attributes into the region.
  Values Import(const std::string& attribute, const Values& inputs);

  // Moves the region into `holder`, and appends the captured values to its operands. The body must
  // not be used afterwards.
  void AttachTo(Node& holder, const Values& outputs);

 private:
  Value CaptureOnce(Value outer);

  bool IsRemade(Value outer);

  OnnxNode& outer_;
  bool is_inline_;
  Graph graph_;
  Knowledge knowledge_;
  OnnxNode inner_;
  Values captured_;
  std::map<Value, Value> copies_;
  std::map<const Node*, bool> of_weights_;
};

// Appends an `if` node and returns its results. Dimensions in which the branches' results differ
// become new symbols. If their ranks differ, it throws Fork or, with `pads_ranks`, gives the lesser
// trailing axes of extent 1.
//
// `build` is called for each branch. If it throws an invalid-input error for one, that becomes the
// error of a run that takes the branch, and the other is built inline.
Values BuildIf(OnnxNode& n, const Expr& condition,
               const std::function<Values(Body&, bool then)>& build, bool pads_ranks = false);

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
