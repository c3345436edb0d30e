// RNN, GRU and LSTM. One matrix product projects the inputs of all time steps, and a loop over time
// does the rest.

#include <algorithm>
#include <cctype>
#include <functional>
#include <map>

#include "compiler/operators/op_table.h"
#include "compiler/operators/regions.h"

namespace kiln::compiler {
namespace {

enum Input : uint8_t { kX, kW, kR, kB, kLengths, kInitialH, kInitialC, kPeepholes };

struct Activation {
  std::string op;
  OnnxAttributes attributes;
};

// Returns the activations of all directions. Those that take an alpha or a beta consume the entries
// of `activation_alpha` and `activation_beta` in order.
std::vector<Activation> ActivationsOf(OnnxNode& n, const std::vector<std::string>& defaults,
                                      int64_t directions) {
  std::vector<std::string> names =
      n.Has("activations") ? n.Get("activations").strings : std::vector<std::string>();
  for (int64_t d = 0; d < directions && !n.Has("activations"); ++d)
    names.insert(names.end(), defaults.begin(), defaults.end());
  Require(names.size() >= defaults.size() * directions, "there must be ", defaults.size(),
          " activation(s) for each direction");
  std::map<std::string, size_t> used;
  std::vector<Activation> activations;
  for (std::string name : names) {
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    Activation& activation = activations.emplace_back(name);
    const auto take = [&](const std::string& parameter) {
      const std::string list = "activation_" + parameter;
      if (n.Has(list) && used[list] < n.Get(list).reals.size())
        activation.attributes[parameter].reals = {n.Get(list).reals[used[list]++]};
    };
    const bool has_beta = name == "hardsigmoid" || name == "affine" || name == "scaledtanh";
    if (has_beta || name == "leakyrelu" || name == "thresholdedrelu" || name == "elu")
      take("alpha");
    if (has_beta) take("beta");
  }
  return activations;
}

// What one time step of one direction works with. The states and the gates are [batch, hidden].
struct Cell {
  OnnxNode& n;
  Expr hidden;
  std::span<const Activation> activations;
  Value projected;   // The input times W, plus W's bias: [batch, gates * hidden].
  Value recurrence;  // R, transposed: [hidden, gates * hidden].
  Value bias;        // R's bias: [gates * hidden].
  Value peepholes;

  Value Gates(Value all, int first, int count = 1) const {
    return n.Slice(all, all.rank() - 1, hidden * first, hidden * count);
  }
  Value FromState(Value h, int first, int count) const {
    return n.Add(n.MatMul(h, Gates(recurrence, first, count)), Gates(bias, first, count));
  }

  Value Activate(size_t which, Value x, bool clipped = true) const {
    if (clipped && n.Has("clip"))
      x = n.Map(Op::kMin, {n.Map(Op::kMax, {x, n.Scalar(x, -n.Real("clip", 0))}),
                           n.Scalar(x, n.Real("clip", 0))});
    return n.Activate(activations[which].op, x, activations[which].attributes);
  }
};

Values RnnStep(const Cell& c, const Values& state) {
  return {c.Activate(0, c.n.Add(c.FromState(state[0], 0, 1), c.projected))};
}

// The gates are update, reset and hidden.
Values GruStep(const Cell& c, const Values& state) {
  OnnxNode& n = c.n;
  const Value h = state[0];
  const Value gates = c.Activate(0, n.Add(c.FromState(h, 0, 2), c.Gates(c.projected, 0, 2)));
  const Value update = c.Gates(gates, 0);
  const Value reset = c.Gates(gates, 1);
  const Value past = n.Flag("linear_before_reset") ? n.Mul(reset, c.FromState(h, 2, 1))
                                                   : c.FromState(n.Mul(reset, h), 2, 1);
  const Value candidate = c.Activate(1, n.Add(past, c.Gates(c.projected, 2)));
  return {n.Add(n.Mul(n.Sub(n.Scalar(h, 1), update), candidate), n.Mul(update, h))};
}

// The gates are input, output, forget and cell.
Values LstmStep(const Cell& c, const Values& state) {
  OnnxNode& n = c.n;
  const Value gates = n.Add(c.FromState(state[0], 0, 4), c.projected);
  const auto gate = [&](int which, Value cell) {
    const Value sum = c.Gates(gates, which);
    return c.Activate(0, c.peepholes ? n.Add(sum, n.Mul(c.Gates(c.peepholes, which), cell)) : sum);
  };
  const Value input = gate(0, state[1]);
  const Value forget =
      n.Flag("input_forget") ? n.Sub(n.Scalar(input, 1), input) : gate(2, state[1]);
  const Value kept = n.Mul(forget, state[1]);
  const Value cell = n.Add(kept, n.Mul(input, c.Activate(1, c.Gates(gates, 3))));
  const Value output = gate(1, cell);
  return {n.Mul(output, c.Activate(2, cell, false)), cell};
}

struct Kind {
  int gates;
  int states;
  std::vector<std::string> activations;
  Values (*step)(const Cell&, const Values&);
};

class Recurrence {
 public:
  Recurrence(OnnxNode& n, Kind kind)
      : n_(n),
        kind_(std::move(kind)),
        direction_(n.String("direction", "forward")),
        directions_(direction_ == "bidirectional" ? 2 : 1) {
    Require(direction_ == "forward" || direction_ == "reverse" || directions_ == 2,
            "there is no direction '", direction_, "'");
    Require(n.In(kX).rank() == 3 && n.In(kR).rank() == 3, "X and R must have rank 3");
    x_ = TimeFirst(n.In(kX));
    hidden_ = n.In(kR).shape()[2];
    activations_ = ActivationsOf(n, kind_.activations, directions_);
  }

  Values Run() {
    std::vector<Values> parts(1 + kind_.states);
    for (int64_t d = 0; d < directions_; ++d) {
      const Values results = RunDirection(d);
      parts[0].push_back(n_.Reshape(results.back(), {x_.shape()[0], 1, x_.shape()[1], hidden_}));
      for (int s = 0; s < kind_.states; ++s)
        parts[1 + s].push_back(n_.Reshape(results[s], {1, x_.shape()[1], hidden_}));
    }
    Values outputs = {n_.Concat(parts[0], 1)};
    if (n_.Flag("layout")) outputs[0] = n_.Transpose(outputs[0], {2, 0, 1, 3});
    for (int s = 0; s < kind_.states; ++s) outputs.push_back(TimeFirst(n_.Concat(parts[1 + s], 0)));
    return outputs;
  }

 private:
  Value TimeFirst(Value x) { return n_.Flag("layout") ? n_.Transpose(x, {1, 0, 2}) : x; }

  // Returns the part of an input that belongs to direction `d`, or zeros if the input is absent.
  Value Share(Input input, int64_t d, const Exprs& shape) {
    if (!n_.HasInput(input)) return n_.Broadcast(n_.Scalar(x_, 0), shape);
    const Value all =
        input == kInitialH || input == kInitialC ? TimeFirst(n_.In(input)) : n_.In(input);
    return n_.Reshape(n_.Slice(n_.Fit(all, Joined({{directions_}, shape})), 0, d, 1), shape);
  }

  // Returns the final states, followed by one tensor with the hidden state at every time step.
  Values RunDirection(int64_t d) {
    const bool backwards = d == 1 || direction_ == "reverse";
    const Expr length = x_.shape()[0];
    const Expr batch = x_.shape()[1];
    const Expr width = hidden_ * kind_.gates;
    const Value biases = Share(kB, d, {width * 2});
    const Value product = n_.MatMul(x_, n_.Transpose(Share(kW, d, {width, x_.shape()[2]}), {1, 0}));
    const Value projected = n_.Add(product, n_.Slice(biases, 0, 0, width));
    const Value recurrence = n_.Transpose(Share(kR, d, {width, hidden_}), {1, 0});
    const Value peepholes = n_.HasInput(kPeepholes) ? Share(kPeepholes, d, {hidden_ * 3}) : Value();
    const Value lengths =
        n_.HasInput(kLengths)
            ? n_.Reshape(n_.Cast(n_.In(kLengths), ElementType::kInt64), {batch, 1})
            : Value();
    Values initial = {Share(kInitialH, d, {batch, hidden_})};
    if (kind_.states == 2) initial.push_back(Share(kInitialC, d, {batch, hidden_}));

    Values results = BuildLoop(
        n_, length, 1, initial, [&](Body& body, const Expr& counter, const Values& state) {
          OnnxNode& n = body.node();
          const Expr time = backwards ? length - 1 - counter : counter;
          const Cell cell{n,
                          hidden_,
                          std::span(activations_).subspan(d * kind_.activations.size()),
                          n.Reshape(n.Slice(body.Capture(projected), 0, time, 1), {batch, width}),
                          body.Capture(recurrence),
                          n.Slice(body.Capture(biases), 0, width, width),
                          body.Capture(peepholes)};
          Iteration next{kind_.step(cell, state)};
          next.stacked = {next.carried[0]};
          if (!lengths) return next;
          const Value within = n.Less(n.Iota({}, time), body.Capture(lengths));
          next.stacked = {n.Select(within, next.carried[0], n.Scalar(state[0], 0))};
          for (size_t s = 0; s < state.size(); ++s)
            next.carried[s] = n.Select(within, next.carried[s], state[s]);
          return next;
        });
    if (backwards) results.back() = n_.Slice(results.back(), 0, length - 1, length, -1);
    return results;
  }

  OnnxNode& n_;
  Kind kind_;
  std::string direction_;
  int64_t directions_;
  Value x_;
  Expr hidden_;
  std::vector<Activation> activations_;
};

// The state of 16-bit floats is carried in float32.
Values Recur(OnnxNode& n, const char* op, Kind kind) {
  const ElementType type = n.In(kX).element();
  if (!IsHalf(type)) return Recurrence(n, std::move(kind)).Run();
  Values inputs;
  for (size_t i = 0; i < n.input_count(); ++i)
    inputs.push_back(n.HasInput(i) && i != kLengths ? n.Cast(n.In(i), ElementType::kFloat32)
                                                    : n.Optional(i));
  Values results = n.Call(op, inputs, n.attributes());
  for (Value& result : results) result = n.Cast(result, type);
  return results;
}

Values Rnn(OnnxNode& n) { return Recur(n, "RNN", {1, 1, {"Tanh"}, RnnStep}); }
Values Gru(OnnxNode& n) { return Recur(n, "GRU", {3, 1, {"Sigmoid", "Tanh"}, GruStep}); }
Values Lstm(OnnxNode& n) { return Recur(n, "LSTM", {4, 2, {"Sigmoid", "Tanh", "Tanh"}, LstmStep}); }

// The weights are dequantised. ONNX Runtime quantises the activations too, which is less exact.
Values DynamicQuantizeLSTM(OnnxNode& n) {
  constexpr size_t kFirstScale = kPeepholes + 1;
  Values inputs;
  for (size_t i = 0; i < kFirstScale; ++i) inputs.push_back(n.Optional(i));
  for (const size_t i : {kW, kR}) {
    Require(n.In(i).rank() == 3, "W and R must have rank 3");
    const auto parameter = [&](size_t position) {
      const Value given = n.In(kFirstScale + 2 * (i - kW) + position);
      const Expr directions = n.In(i).shape()[0];
      return n.Reshape(n.Cast(given, ElementType::kFloat32),
                       {directions, 1, given.rank() > 1 ? n.In(i).shape()[2] : 1});
    };
    const Value centred = n.Sub(n.Cast(n.In(i), ElementType::kFloat32), parameter(1));
    inputs[i] = n.Transpose(n.Mul(centred, parameter(0)), {0, 2, 1});
  }
  return n.Call("LSTM", inputs, n.attributes());
}

}  // namespace

std::vector<OpRow> RecurrentOps() {
  return {{"GRU", Gru},
          {"LSTM", Lstm},
          {"RNN", Rnn},
          {"com.microsoft.DynamicQuantizeLSTM", DynamicQuantizeLSTM}};
}

}  // namespace kiln::compiler
