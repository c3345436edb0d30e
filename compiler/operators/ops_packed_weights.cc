// ONNX Runtime's operators on weights of a few bits, with a scale for each block. Each decodes its
// weights to floats, which happens when the bundle is assembled unless they are large.

#include <array>

#include "compiler/operators/formula.h"
#include "compiler/operators/indexing.h"
#include "compiler/operators/op_table.h"

namespace kiln::compiler {
namespace {

// The values of the two 4-bit codes of bitsandbytes: FP4, and the NormalFloat of the QLoRA paper.
constexpr std::array<std::array<float, 16>, 2> kBnb4Values = {
    {{0, 0.005208333333F, 0.66666667F, 1, 0.33333333F, 0.5F, 0.16666667F, 0.25F, -0.0F,
      -0.005208333333F, -0.66666667F, -1, -0.33333333F, -0.5F, -0.16666667F, -0.25F},
     {-1, -0.6961928009986877F, -0.5250730514526367F, -0.39491748809814453F, -0.28444138169288635F,
      -0.18477343022823334F, -0.09105003625154495F, 0, 0.07958029955625534F, 0.16093020141124725F,
      0.24611230194568634F, 0.33791524171829224F, 0.44070982933044434F, 0.5626170039176941F,
      0.7229568362236023F, 1}}};

int FieldBits(OnnxNode& n) {
  const int64_t bits = n.Int("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    throw Unsupported("fields of ", bits, " bits are not supported");
  return static_cast<int>(bits);
}

Value TimesTransposed(OnnxNode& n, Value weights) {
  return n.Call("MatMul", {n.In(0), n.Transpose(n.Cast(weights, n.In(0).element()), {1, 0})})[0];
}

// Activations are never quantised, which `accuracy_level` allows but does not require.
Value MatMulNBits(OnnxNode& n) {
  const int bits = FieldBits(n);
  const int64_t depth = n.Int("K");
  const int64_t columns = n.Int("N");
  const int64_t block = n.Int("block_size");
  Require(depth > 0 && columns > 0 && block > 0 && block % 8 == 0,
          "K and N must be positive, and block_size a multiple of 8");
  const Expr blocks = CeilDiv(depth, block);
  Require(n.In(1).element() == ElementType::kUint8, "the weights must be uint8");
  const Value fields = UnpackBits(n, n.Reshape(n.In(1), {columns, blocks, block / 8 * bits}), bits);
  const Real scales = Real{&n, n.Reshape(n.In(2), {columns, blocks})}.As(ElementType::kFloat32);
  Value zeros = n.Broadcast(scales.Like(1 << (bits - 1)).value, {columns, blocks});
  if (n.HasInput(3)) {
    zeros =
        IsFloat(n.In(3).element())
            ? n.Reshape(n.In(3), {columns, blocks})
            : n.Slice(UnpackBits(n, n.Reshape(n.In(3), {columns, CeilDiv(blocks * bits, 8)}), bits),
                      1, 0, blocks);
  }
  // Without `g_idx`, the rows of a block are neighbours.
  const auto by_row = [&](Value per_block) {
    const Value real = n.Cast(per_block, ElementType::kFloat32);
    if (!n.HasInput(4)) return Real{&n, real}.Shaped({columns, blocks, 1});
    const Value groups =
        n.Pad(n.In(4), {0}, {blocks * block - n.In(4).shape().at(0)}, n.Scalar(n.In(4), 0));
    return Real{&n, Take(n, real, groups, 1)}.Shaped({columns, blocks, block});
  };
  const Real weights =
      (Real{&n, fields}.As(ElementType::kFloat32) - by_row(zeros)) * by_row(scales.value);
  const Value product =
      TimesTransposed(n, n.Slice(weights.Shaped({columns, blocks * block}).value, 1, 0, depth));
  return n.HasInput(5) ? n.Add(product, n.Fit(n.In(5), {columns})) : product;
}

// The blocks run through the whole matrix, and the first of a byte's two elements is its upper
// half.
Value MatMulBnb4(OnnxNode& n) {
  const int64_t kind = n.Int("quant_type");
  const int64_t block = n.Int("block_size");
  Require((kind == 0 || kind == 1) && block > 0 && block % 2 == 0,
          "quant_type must be 0 or 1, and block_size positive and even");
  const Exprs shape = {n.Int("N"), n.Int("K")};
  const Expr count = Product(shape);
  const Expr blocks = CeilDiv(count, block);
  Tensor table{ElementType::kFloat32, {16}, {}};
  for (const float value : kBnb4Values.at(kind)) table.data.push_back({.real = value});
  const Value bytes = n.Reshape(n.In(1), {CeilDiv(count, 2)});
  const Real whole =
      Real{&n, n.Pad(bytes, {0}, {blocks * (block / 2) - bytes.shape()[0]}, n.Scalar(bytes, 0))}
          .Shaped({blocks, block / 2, 1});
  const Real shifts = whole.Like(4) - CountAlong(n, 2, 2, 3, ElementType::kUint8) * 4;
  const Real values{&n, LookUp(n, n.Constant(table),
                               (whole.With(Op::kShiftRight, shifts) & whole.Like(15)).value)};
  const Real weights =
      values * Real{&n, n.Reshape(n.In(2), {blocks, 1, 1})}.As(ElementType::kFloat32);
  const Value matrix =
      n.Reshape(n.Slice(weights.Shaped({blocks * block}).value, 0, 0, count), shape);
  return TimesTransposed(n, n.Flag("transB", true) ? matrix : n.Transpose(matrix, {1, 0}));
}

// Only the rows that are gathered are scaled.
Value GatherBlockQuantized(OnnxNode& n) {
  const int64_t rank = n.In(0).rank();
  const int64_t axis = NormalAxis(n.Int("gather_axis", 0), rank);
  const int64_t blocked = NormalAxis(n.Int("quantize_axis", 1), rank);
  const int64_t block = n.Int("block_size", 128);
  Require(block > 0 && n.In(2).rank() == rank,
          "block_size must be positive, and the scales must have the data's rank");
  const int bits = n.PackedTypeAt(0) != nullptr ? 8 : FieldBits(n);
  const Exprs shape = Resized(n.In(0).shape(), rank - 1, n.In(0).shape().back() * (8 / bits));
  const auto gathered = [&](Value per_block) {
    const Exprs index = Variables("i", rank);
    const Value fitted = n.Fit(per_block, Resized(shape, blocked, CeilDiv(shape[blocked], block)));
    return Real{
        &n,
        Take(n, n.Remap(fitted, shape, Resized(index, blocked, FloorDiv(index[blocked], block))),
             n.In(1), axis)}
        .As(ElementType::kFloat32);
  };
  if (bits < 8 && axis == rank - 1)
    throw Unsupported("gathering along the packed axis is not supported");
  const Real fields =
      Real{&n, UnpackBits(n, Take(n, n.In(0), n.In(1), axis), bits)}.As(ElementType::kFloat32);
  const Real zeros =
      n.HasInput(3)
          ? gathered(n.Slice(UnpackBits(n, n.In(3), bits), rank - 1, 0, n.In(2).shape().back()))
          : fields.Like(n.PackedTypeAt(0) != nullptr ? 0 : 1 << (bits - 1));
  return ((fields - zeros) * gathered(n.In(2))).As(n.In(2).element()).value;
}

}  // namespace

std::vector<OpRow> PackedWeightOps() {
  return {{"com.microsoft.GatherBlockQuantized", GatherBlockQuantized},
          {"com.microsoft.MatMulBnb4", MatMulBnb4},
          {"com.microsoft.MatMulNBits", MatMulNBits}};
}

}  // namespace kiln::compiler
