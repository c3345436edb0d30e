// The fused operators of transformers, most of them written by ONNX Runtime's optimiser.

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "compiler/ir/ranges.h"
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

// SplitHeads turns [batch, sequence, heads * size] into [batch, heads, sequence, size], and
// JoinHeads is its inverse.
Value SplitHeads(OnnxNode& n, Value x, const Expr& heads) {
  Require(x.rank() == 3 && heads != 0 && ProveAtMost(0, heads),
          "it takes inputs of rank 3 and a positive num_heads");
  return n.Transpose(
      n.Reshape(x, {x.shape()[0], x.shape()[1], heads, FloorDiv(x.shape()[2], heads)}),
      {0, 2, 1, 3});
}

Value JoinHeads(OnnxNode& n, Value x) {
  const Exprs& s = x.shape();
  return n.Reshape(n.Transpose(x, {0, 2, 1, 3}), {s[0], s[2], s[1] * s[3]});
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
  const Value product = n.MatMul(query, n.Transpose(key, {0, 1, 3, 2}));
  const double scale = n.Real("scale", 0) != 0
                           ? n.Real("scale", 0)
                           : 1 / std::sqrt(static_cast<double>(query.shape()[3].value()));
  Value scores = n.Mul(product, n.Scalar(query, scale));
  const Exprs shape = scores.shape();
  if (bias) scores = n.Add(scores, n.Broadcast(bias, shape));
  if (mask) {
    const Value visible = n.Broadcast(Visible(n, mask, shape), shape);
    scores = n.Select(visible, scores,
                      n.Add(scores, n.Scalar(query, n.Real("mask_filter_value", -10000))));
  }
  if (n.Flag("unidirectional")) {
    // As in ONNX Runtime, the last query sees every key, even if there are more keys than queries.
    const Value ahead =
        n.Iota(Part(shape, 2, 4), (Expr::Variable("i1") - Expr::Variable("i0") - past) *
                                      Min(shape[2] - 1 - Expr::Variable("i0"), 1));
    scores = n.Select(n.Less(n.Scalar(ahead, 0), ahead),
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

// Keys and values that arrive split into heads already include their bias.
Values MultiHeadAttention(OnnxNode& n) {
  if (!n.HasInput(2) || n.HasInput(8))
    throw Unsupported("packed inputs and shared buffers are not supported");
  Values parts;
  Expr start;
  for (size_t k = 0; k < 3; ++k) {
    Value x = n.In(k);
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
  const Expr size = x.shape()[3];
  const Expr half =
      FloorDiv(n.Flag("rotary_embedding_dim") ? n.Int("rotary_embedding_dim") : size, 2);
  Require(cos.rank() == 3 && sin.rank() == 3, "the caches have the wrong rank");
  n.RequireAtMost(half * 2, size, "more than the head is to be rotated");
  const auto angles = [&](Value cache) {
    n.RequireAtMost(half, cache.shape()[2], "the cache is too narrow");
    return n.Reshape(n.Slice(cache, 2, 0, half), {cache.shape()[0], 1, cache.shape()[1], half});
  };
  cos = angles(cos);
  sin = angles(sin);
  const bool interleaved = n.Flag("interleaved");
  const Value a = n.Slice(x, 3, 0, half, interleaved ? 2 : 1);
  const Value b = n.Slice(x, 3, interleaved ? 1 : half, half, interleaved ? 2 : 1);
  const Values products = {n.Mul(cos, a), n.Mul(sin, b), n.Mul(sin, a), n.Mul(cos, b)};
  Values pair = {n.Sub(products[0], products[1]), n.Add(products[2], products[3])};
  for (Value& part : pair) part = interleaved ? n.Reshape(part, Joined({part.shape(), {1}})) : part;
  Value result = n.Concat(pair, interleaved ? 4 : 3);
  result = n.Reshape(result, Resized(Part(result.shape(), 0, 4), 3, half * 2));
  if (half * 2 != size) result = n.Concat({result, n.Slice(x, 3, half * 2, size - half * 2)}, 3);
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
