// Branches and loops. Branches and short loops that are decided at compile time are inlined or
// unrolled. The launch plan runs the rest.

#include <algorithm>
#include <optional>

#include "compiler/operators/op_table.h"
#include "compiler/operators/regions.h"

namespace kiln::compiler {
namespace {

constexpr int64_t kMaxUnrolled = 8;
// A loop that carries a sequence is unrolled much further, because that keeps the shapes of the
// sequence's tensors known.
constexpr int64_t kMaxUnrolledForSequences = 4096;

Values Tail(const Values& values, size_t first) {
  return {values.begin() + static_cast<ptrdiff_t>(first), values.end()};
}
Values Head(const Values& values, size_t count) {
  return {values.begin(), values.begin() + static_cast<ptrdiff_t>(count)};
}
Value Truth(OnnxNode& n) { return n.Constant(Tensor::Scalar(ElementType::kBool, {.integer = 1})); }

Values If(OnnxNode& n) {
  const Expr condition = n.SizeIn(n.In(0));
  const auto branch = [](bool then) { return then ? "then_branch" : "else_branch"; };
  if (const std::optional<bool> known = n.dimensions().Decided(condition))
    return n.ImportGraph(branch(*known), {});
  return BuildIf(n, condition,
                 [&](Body& body, bool then) { return body.Import(branch(then), {}); });
}

Values LoopInputs(OnnxNode& n, const Expr& counter, Values carried) {
  carried.insert(carried.begin(), {n.Iota({}, counter), Truth(n)});
  return carried;
}

// Splits the outputs of a Loop's body. If the Loop has no condition input, the condition that the
// body returns is ignored.
Iteration IterationOf(OnnxNode& n, const Values& outputs, size_t carried, bool conditional) {
  Require(outputs.size() > carried && !IsSequence(outputs[0]),
          "the body must give a condition and each carried value");
  return {Head(Tail(outputs, 1), carried), Tail(outputs, 1 + carried),
          conditional ? n.SizeIn(outputs[0]) : 1};
}

// Unrolls a Loop and returns its results. Returns nothing if its condition turns out to be known
// only at run time, or if it takes more than `most` iterations.
std::optional<Values> Unroll(OnnxNode& n, int64_t limit, Values carried, int64_t most) {
  std::vector<Values> stacks;
  Expr again = 1;
  for (int64_t counter = 0; counter < limit && again != 0; ++counter) {
    if (!again.is_constant() || counter == most) return std::nullopt;
    const Iteration iteration = IterationOf(
        n, n.ImportGraph("body", LoopInputs(n, counter, carried)), carried.size(), n.HasInput(1));
    carried = iteration.carried;
    again = iteration.again;
    stacks.resize(iteration.stacked.size());
    for (size_t i = 0; i < stacks.size(); ++i) {
      Require(!IsSequence(iteration.stacked[i]), "a scan output must be a tensor");
      stacks[i].push_back(
          n.Reshape(iteration.stacked[i], Joined({{1}, iteration.stacked[i].shape()})));
    }
  }
  for (const Values& stack : stacks) carried.push_back(n.Concat(stack, 0));
  return carried;
}

Values Loop(OnnxNode& n) {
  Require(n.HasInput(0) || n.HasInput(1), "the loop has neither a count nor a condition");
  const Expr limit = n.HasInput(0) ? Min(n.SizeIn(n.In(0), false), kMaxElements) : kMaxElements;
  const Expr start = n.HasInput(1) ? n.SizeIn(n.In(1)) : 1;
  Values initial;
  for (size_t i = 2; i < n.input_count(); ++i) initial.push_back(n.Any(i));
  const bool has_sequence = std::ranges::any_of(initial, IsSequence);
  if (limit.is_constant() && start.is_constant()) {
    const int64_t count = start == 0 ? 0 : limit.value();
    const bool gives_all = count > 0 || n.output_count() <= initial.size();
    if (gives_all && count <= (has_sequence ? kMaxUnrolledForSequences : kMaxUnrolled)) {
      if (std::optional<Values> results = Unroll(n, count, initial, kMaxUnrolledForSequences))
        return *results;
    }
  }
  return BuildLoop(n, n.dimensions().Normal(limit), start, initial,
                   [&](Body& body, const Expr& counter, const Values& carried) {
                     return IterationOf(
                         body.node(),
                         body.Import("body", LoopInputs(body.node(), counter, carried)),
                         carried.size(), n.HasInput(1));
                   });
}

// Returns the slice of `x` at one index of `axis`, with that axis removed.
Value At(OnnxNode& n, Value x, int64_t axis, const Expr& index) {
  return n.Reshape(n.Slice(x, axis, index, 1),
                   Joined({Part(x.shape(), 0, axis), Part(x.shape(), axis + 1, x.rank())}));
}

Values ScanForward(OnnxNode& n, const Values& inputs) {
  const int64_t scanned = n.Int("num_scan_inputs");
  Require(scanned > 0 && scanned <= std::ssize(inputs),
          "num_scan_inputs must be from 1 to the number of inputs");
  const size_t states = inputs.size() - scanned;
  Values sources = Tail(inputs, states);
  Axes axes = n.Ints("scan_input_axes", scanned, 0);
  const Axes backwards = n.Ints(n.opset() < 9 ? "directions" : "scan_input_directions", scanned, 0);
  for (int64_t i = 0; i < scanned; ++i) axes[i] = NormalAxis(axes[i], sources[i].rank());
  const Expr length = sources[0].shape()[axes[0]];
  for (int64_t i = 0; i < scanned; ++i)
    sources[i] = n.Fit(sources[i], Resized(sources[i].shape(), axes[i], length));
  Values results = BuildLoop(
      n, length, 1, Head(inputs, states), [&](Body& body, const Expr& counter, Values given) {
        for (int64_t i = 0; i < scanned; ++i)
          given.push_back(At(body.node(), body.Capture(sources[i]), axes[i],
                             backwards[i] != 0 ? length - 1 - counter : counter));
        const Values outputs = body.Import("body", given);
        Require(outputs.size() >= states, "the body must give each state");
        return Iteration{Head(outputs, states), Tail(outputs, states)};
      });
  const Axes output_axes = n.Ints("scan_output_axes", results.size() - states, 0);
  const Axes prepended = n.Ints("scan_output_directions", results.size() - states, 0);
  for (size_t i = 0; i < output_axes.size(); ++i) {
    Value& result = results[states + i];
    if (prepended[i] != 0) result = n.Slice(result, 0, length - 1, length, -1);
    Axes order = AxisRange(1, result.rank());
    order.insert(order.begin() + NormalAxis(output_axes[i], result.rank()), 0);
    result = n.Transpose(result, order);
  }
  return results;
}

// In opset 8 everything has a batch axis in front, and each of its entries is scanned on its own.
Values Scan(OnnxNode& n) {
  if (n.opset() >= 9) return ScanForward(n, n.inputs());
  if (n.HasInput(0)) throw Unsupported("sequence_lens is not supported");
  Require(n.In(1).rank() > 0, "the inputs need a batch axis");
  const int64_t batch = n.In(1).shape()[0].value();
  if (batch < 1 || batch > kMaxUnrolledForSequences)
    throw Unsupported("the batch must be from 1 to ", kMaxUnrolledForSequences);
  std::vector<Values> stacks;
  for (int64_t entry = 0; entry < batch; ++entry) {
    Values inputs;
    for (size_t i = 1; i < n.input_count(); ++i) {
      Require(n.In(i).rank() > 0 && n.In(i).shape()[0] == batch,
              "the inputs differ in their batch axis");
      inputs.push_back(At(n, n.In(i), 0, entry));
    }
    const Values results = ScanForward(n, inputs);
    stacks.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i)
      stacks[i].push_back(n.Reshape(results[i], Joined({{1}, results[i].shape()})));
  }
  Values results;
  for (const Values& stack : stacks) results.push_back(n.Concat(stack, 0));
  return results;
}

}  // namespace

std::vector<OpRow> ControlOps() { return {{"If", If, "k"}, {"Loop", Loop, "kk"}, {"Scan", Scan}}; }

}  // namespace kiln::compiler
