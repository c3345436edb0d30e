// The fused operators of transformers, most of them written by ONNX Runtime's optimiser.

#include <algorithm>
#include <functional>
#include <limits>

#include "compiler/operators/heads.h"
#include "compiler/operators/indexing.h"
#include "compiler/operators/op_table.h"

namespace kiln::compiler {
namespace {

Value Plus(OnnxNode& n, Value x, Value bias) { return bias ? n.Add(x, bias) : x; }
Value CountingOver(OnnxNode& n, const Exprs& shape) { return n.Iota(shape, Expr::Variable("i0")); }
OnnxAttributes EpsilonAttribute(OnnxNode& n) {
  return {{"epsilon", {.reals = {n.Real("epsilon", 1e-12F)}}}};
}

Value GeluWithBias(OnnxNode& n) { return n.Call("Gelu", {Plus(n, n.In(0), n.Optional(1))})[0]; }
Value FastGelu(OnnxNode& n) {
  return n.Call("Gelu", {Plus(n, n.In(0), n.Optional(1))},
                {{"approximate", {.strings = {"tanh"}}}})[0];
}
Value QuickGelu(OnnxNode& n) {
  return n.Call("Swish", {n.In(0)}, {{"alpha", {.reals = {n.Real("alpha", 1.702F)}}}})[0];
}
Value SimplifiedLayerNormalization(OnnxNode& n) {
  return n.Call("RMSNormalization", n.inputs(), n.attributes())[0];
}

Value FusedMatMul(OnnxNode& n) {
  const auto side = [&](size_t input, const std::string& name) {
    Axes order = AxisRange(0, n.In(input).rank());
    if (order.size() > 2 && n.Flag("transBatch" + name))
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (order.size() > 1 && n.Flag("trans" + name)) std::swap(order.end()[-1], order.end()[-2]);
    return n.Transpose(n.In(input), order);
  };
  const Value product = n.Call("MatMul", {side(0, "A"), side(1, "B")})[0];
  return n.Real("alpha", 1) == 1 ? product : n.Mul(product, n.Parameter("alpha", 1));
}

// The second and third outputs are only for training, and are not supported.
Values SkipLayerNormalization(OnnxNode& n) {
  const Value sum = Plus(n, n.Add(n.In(0), n.In(1)), n.Optional(4));
  return {n.Call("LayerNormalization", {sum, n.In(2), n.Optional(3)}, EpsilonAttribute(n))[0],
          {},
          {},
          sum};
}

Values SkipSimplifiedLayerNormalization(OnnxNode& n) {
  const Value sum = Plus(n, n.Add(n.In(0), n.In(1)), n.Optional(3));
  return {n.Call("RMSNormalization", {sum, n.In(2)}, EpsilonAttribute(n))[0], {}, {}, sum};
}

Values EmbedLayerNormalization(OnnxNode& n) {
  const Value ids = n.In(0);
  Require(ids.rank() == 2 && n.In(2).rank() == 2 && n.In(3).rank() == 2,
          "the ids and the embeddings must be matrices");
  const Value words = Take(n, n.In(2), ids, 0);
  Value sum = n.Add(
      words, Take(n, n.In(3), n.HasInput(8) ? n.In(8) : CountingOver(n, {ids.shape()[1]}), 0));
  if (n.HasInput(1)) sum = n.Add(sum, n.Call("Gather", {n.In(4), n.In(1)})[0]);
  const Value mask =
      n.HasInput(7) ? n.Fit(n.In(7), ids.shape()) : n.Broadcast(n.Scalar(ids, 0), ids.shape());
  return {n.Call("LayerNormalization", {sum, n.In(5), n.In(6)}, EpsilonAttribute(n))[0],
          n.Reshape(n.Reduce(Op::kAdd, mask, {1}), {ids.shape()[0]}), sum};
}

// The scales of inputs 2 to 6 are six inputs later, and their zero points eleven. Only the rows
// that are looked up are dequantised.
Values QEmbedLayerNormalization(OnnxNode& n) {
  const Value ids = n.In(0);
  Require(ids.rank() == 2, "the ids must be a matrix");
  const auto real = [&](size_t input, Value rows) {
    return n.Call("DequantizeLinear",
                  {rows ? n.Call("Gather", {n.In(input), rows})[0] : n.In(input), n.In(input + 6),
                   n.In(input + 11)})[0];
  };
  const Value words = real(2, ids);
  Value sum = n.Add(words, real(3, CountingOver(n, {ids.shape()[1]})));
  if (n.HasInput(1)) sum = n.Add(sum, real(4, n.In(1)));
  const Value mask =
      n.HasInput(7) ? n.Fit(n.In(7), ids.shape()) : n.Broadcast(n.Scalar(ids, 0), ids.shape());
  return {n.Call("LayerNormalization", {sum, real(5, {}), real(6, {})}, EpsilonAttribute(n))[0],
          n.Reshape(n.Reduce(Op::kAdd, mask, {1}), {ids.shape()[0]})};
}

// Returns whether each key may be attended to. The mask holds the sequences' lengths, or their ends
// followed by their starts, or ones and zeros.
Value Visible(OnnxNode& n, Value mask, const Exprs& scores) {
  const Expr& batch = scores[0];
  mask = AsIndices(n, mask);
  if (mask.rank() == 2 || mask.rank() == 3)
    return n.Reshape(
        n.Less(n.Scalar(mask, 0), mask),
        {mask.shape()[0], 1, mask.rank() == 3 ? mask.shape()[1] : 1, mask.shape().back()});
  if (mask.rank() != 1) throw Unsupported("a mask of rank ", mask.rank(), " is not supported");
  n.RequireAtMost(1, IsEqual(mask.shape()[0], batch) + IsEqual(mask.shape()[0], batch * 2),
                  "the mask must have one or two entries for each sequence");
  mask = n.Pad(mask, {0}, {batch * 2 - mask.shape()[0]}, n.Scalar(mask, 0));
  const auto limits = [&](const Expr& first) {
    return n.Reshape(n.Slice(mask, 0, first, batch), {batch, 1, 1, 1});
  };
  const Value keys = CountingOver(n, {scores[3]});
  return n.Map(Op::kAnd, {n.Less(keys, limits(0)), n.Map(Op::kLessEqual, {limits(batch), keys})});
}

// Computes scaled dot-product attention. `query`, `key` and `value` are split into heads, and the
// result has its heads joined. `mask` and `bias` may be empty. The first `past` keys come before
// the first query.
Value Attend(OnnxNode& n, Value query, Value key, Value value, Value mask, Value bias,
             const Expr& past) {
  Value scores = ScaledProducts(n, query, key);
  const Exprs shape = scores.shape();
  if (bias) scores = n.Add(scores, n.Broadcast(bias, shape));
  if (mask) {
    const Value visible = n.Broadcast(Visible(n, mask, shape), shape);
    scores = n.Select(visible, scores,
                      n.Add(scores, n.Scalar(query, n.Real("mask_filter_value", -10000))));
  }
  if (n.Flag("unidirectional")) {
    // As in ONNX Runtime, the last query sees every key, even if there are more keys than queries.
    const Expr row = Expr::Variable("i0");
    const Value last = n.Iota({shape[2], 1}, row + past + IsEqual(row, shape[2] - 1) * shape[3]);
    scores = n.Select(n.Less(last, CountingOver(n, {shape[3]})),
                      n.Scalar(query, -std::numeric_limits<double>::infinity()), scores);
  }
  return JoinHeads(n, n.MatMul(n.Call("Softmax", {scores})[0], value));
}

// `project` multiplies the input by some columns of the weights, given the first and their number.
Values PackedAttention(OnnxNode& n, const std::function<Value(const Expr&, const Expr&)>& project,
                       Value mask, Value past, Value bias) {
  if (n.Flag("do_rotary") || n.Flag("past_present_share_buffer"))
    throw Unsupported("do_rotary and past_present_share_buffer are not supported");
  Require(n.In(1).rank() == 2, "the weights must be a matrix");
  const Expr width = n.In(1).shape()[1];
  const Exprs sizes = ToExprs(n.Ints("qkv_hidden_sizes", 3, width.value() / 3));
  Require(sizes[0] + sizes[1] + sizes[2] == width,
          "the weights' columns are not those of the query, the key and the value");
  Values parts;
  Expr start;
  for (const Expr& size : sizes) {
    const Value product = project(start, size);
    parts.push_back(
        SplitHeads(n,
                   Plus(n, product,
                        n.HasInput(2) ? n.Slice(n.Fit(n.In(2), {width}), 0, start, size) : Value()),
                   n.Int("num_heads")));
    start = start + size;
  }
  Values present;
  for (int k = 0; k < 2 && (past || n.output_count() > 1); ++k) {
    Value& part = parts[k + 1];
    if (past) part = n.Concat({n.Call("Gather", {past, n.Iota({}, k)})[0], part}, 2);
    present.push_back(n.Reshape(part, Joined({{1}, part.shape()})));
  }
  return {Attend(n, parts[0], parts[1], parts[2], mask, bias,
                 parts[1].shape()[2] - parts[0].shape()[2]),
          present.empty() ? Value() : n.Concat(present, 0)};
}

Values Attention(OnnxNode& n) {
  const auto project = [&](const Expr& start, const Expr& size) {
    return n.MatMul(n.In(0), n.Slice(n.In(1), 1, start, size));
  };
  return PackedAttention(n, project, n.Optional(3), n.Optional(4), n.Optional(5));
}

Values QAttention(OnnxNode& n) {
  const auto project = [&](const Expr& start, const Expr& size) {
    const auto columns = [&](size_t input) {
      const Value all = n.Optional(input);
      return !all || all.type().elements() == 1 ? all : n.Slice(all, all.rank() - 1, start, size);
    };
    return n.Call("com.microsoft.MatMulIntegerToFloat",
                  {n.In(0), columns(1), n.In(3), columns(4), n.Optional(6), columns(7)})[0];
  };
  return PackedAttention(n, project, n.Optional(5), n.Optional(8), {});
}

// ONNX 1.22 changed the meaning of qk_matmul_output_mode 1 and 2 without a new opset.
Values StandardAttention(OnnxNode& n) {
  const int64_t mode = n.Int("qk_matmul_output_mode", 0);
  const bool masked = n.HasInput(3) || n.Flag("is_causal") || n.HasInput(6);
  const bool capped = n.Real("softcap", 0) != 0;
  if (n.output_count() > 3 && (mode == 1 ? masked || capped : mode == 2 && masked && capped))
    throw Unsupported("qk_matmul_output_mode ", mode,
                      " is not supported, because releases of ONNX disagree on it");
  return FunctionBody(n);
}

// Returns the queries, the keys and the values. A packed input is [batch, sequence, heads, parts,
// size], and holds the last two or all three of them.
Values UnpackedInputs(OnnxNode& n) {
  if (n.HasInput(2)) return {n.In(0), n.In(1), n.In(2)};
  Values inputs = n.HasInput(1) ? Values{n.In(0)} : Values();
  const Value packed = n.In(inputs.size());
  const Exprs& shape = packed.shape();
  Require(packed.rank() == 5 && shape[3] == 3 - std::ssize(inputs),
          "without values, the keys or the queries must be packed with them");
  for (int64_t part = 0; inputs.size() < 3; ++part)
    inputs.push_back(
        n.Reshape(n.Slice(packed, 3, part, 1), {shape[0], shape[1], shape[2] * shape[4]}));
  return inputs;
}

// Keys and values that arrive split into heads already include their bias.
Values MultiHeadAttention(OnnxNode& n) {
  if (n.HasInput(8)) throw Unsupported("shared buffers are not supported");
  const Values inputs = UnpackedInputs(n);
  Values parts;
  Expr start;
  for (size_t k = 0; k < 3; ++k) {
    Value x = inputs[k];
    if (k == 0 || x.rank() != 4) {
      Require(x.rank() == 3, "input ", k, " must have rank 3");
      const Expr size = x.shape()[2];
      if (n.HasInput(3))
        n.RequireAtMost(start + size, n.In(3).type().elements(), "the bias is too short");
      x = SplitHeads(n, Plus(n, x, n.HasInput(3) ? n.Slice(n.In(3), 0, start, size) : Value()),
                     n.Int("num_heads"));
      start = start + size;
    }
    parts.push_back(k > 0 && n.HasInput(5 + k) ? n.Concat({n.In(5 + k), x}, 2) : x);
  }
  return {Attend(n, parts[0], parts[1], parts[2], n.Optional(4), n.Optional(5),
                 n.HasInput(6) ? n.In(6).shape().at(2) : 0),
          parts[1], parts[2]};
}

// `cos` and `sin` are [batch, sequence, half of the rotated size].
Value Rotate(OnnxNode& n, Value cos, Value sin, const Expr& heads) {
  const Value x = n.In(0).rank() == 4 ? n.In(0) : SplitHeads(n, n.In(0), heads);
  const Expr half =
      FloorDiv(n.Flag("rotary_embedding_dim") ? n.Int("rotary_embedding_dim") : x.shape()[3], 2);
  const Value result = Rotated(n, x, cos, sin, half, n.Flag("interleaved"));
  return n.In(0).rank() == 4 ? result : JoinHeads(n, result);
}

Value RotaryEmbedding(OnnxNode& n) {
  const auto cache = [&](size_t input) {
    return n.HasInput(3) ? n.Call("Gather", {n.In(input), n.In(3)})[0] : n.In(input);
  };
  const Value cos = cache(1);
  return Rotate(n, cos, cache(2), n.Int("num_heads", 0));
}

// Position ids of rank below 2 hold one number, which is the position of the first token.
Value MicrosoftRotaryEmbedding(OnnxNode& n) {
  const Value x = n.In(0);
  if (n.Flag("is_packed_batching") || n.Real("scale", 1) != 1)
    throw Unsupported("is_packed_batching and scale are not supported");
  Require(x.rank() >= 3 && n.In(2).rank() == 2 && n.In(3).rank() == 2,
          "the input needs a sequence axis, and the caches must be matrices");
  Value positions = AsIndices(n, n.In(1));
  if (positions.rank() < 2)
    positions = n.Add(n.Reshape(positions, {1, 1}), CountingOver(n, {x.shape()[x.rank() - 2]}));
  const Value cos = Take(n, n.In(2), positions, 0);
  return Rotate(
      n, cos, Take(n, n.In(3), positions, 0),
      n.Flag("num_heads") ? n.Int("num_heads") : FloorDiv(x.shape()[2], n.In(2).shape()[1] * 2));
}

}  // namespace

std::vector<OpRow> TransformerOps() {
  return {
      {"Attention", StandardAttention},
      {"RotaryEmbedding", RotaryEmbedding},
      {"SimplifiedLayerNormalization", SimplifiedLayerNormalization},
      {"com.microsoft.Attention", Attention},
      {"com.microsoft.BiasGelu", GeluWithBias},
      {"com.microsoft.EmbedLayerNormalization", EmbedLayerNormalization},
      {"com.microsoft.FastGelu", FastGelu},
      {"com.microsoft.FusedMatMul", FusedMatMul},
      {"com.microsoft.Gelu", GeluWithBias},
      {"com.microsoft.MultiHeadAttention", MultiHeadAttention},
      {"com.microsoft.QAttention", QAttention},
      {"com.microsoft.QEmbedLayerNormalization", QEmbedLayerNormalization},
      {"com.microsoft.TransposeMatMul", FusedMatMul},
      {"com.microsoft.QuickGelu", QuickGelu},
      {"com.microsoft.RotaryEmbedding", MicrosoftRotaryEmbedding},
      {"com.microsoft.SkipLayerNormalization", SkipLayerNormalization},
      {"com.microsoft.SkipSimplifiedLayerNormalization", SkipSimplifiedLayerNormalization},
  };
}

}  // namespace kiln::compiler
