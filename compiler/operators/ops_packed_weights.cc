// ONNX Runtime's operators on weights of a few bits, with a scale for each block. Those that
// weight_products.h cannot describe decode their weights to floats, which happens when the bundle
// is assembled unless they are large.

#include <array>

#include "compiler/operators/formula.h"
#include "compiler/operators/indexing.h"
#include "compiler/operators/op_table.h"
#include "compiler/operators/weight_products.h"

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

Value TimesTransposed(OnnxNode& n, Value weights) {
  return n.Call("MatMul", {n.In(0), n.Transpose(n.Cast(weights, n.In(0).element()), {1, 0})})[0];
}

// With `g_idx`, each row of the weights names its block. That is the same as blocks of one row,
// whose scales and zero points have been gathered.
void GatherBlocks(OnnxNode& n, int64_t blocks, WeightMatrix& matrix) {
  const Value groups = n.Slice(n.In(4), 0, 0, matrix.depth);
  n.RequireAtMost(matrix.depth, n.In(4).type().elements(), "g_idx is shorter than K");
  for (StridedWeight* part : {&matrix.scales, &matrix.zero_points}) {
    if (!part->weight) continue;
    Value all = part->weight;
    if (!IsFloat(all.element())) all = n.Slice(UnpackBits(n, all, matrix.bits), 1, 0, blocks);
    *part = {Take(n, n.Cast(all, ElementType::kFloat32), groups, 1), {0, matrix.depth, 1}};
  }
  matrix.block = 1;
}

// Level 4 of `accuracy_level` allows activations of int8.
Value MatMulNBits(OnnxNode& n) {
  WeightMatrix matrix{.columns = n.Int("N"),
                      .depth = n.Int("K"),
                      .bits = FieldBits(n, "bits"),
                      .block = n.Int("block_size"),
                      .allows_bytes = n.Int("accuracy_level", 0) == 4};
  const int64_t columns = matrix.columns;
  const int64_t block = matrix.block;
  const int64_t in_byte = 8 / matrix.bits;
  Require(matrix.depth > 0 && columns > 0 && block > 0 && block % 8 == 0,
          "K and N must be positive, and block_size a multiple of 8");
  Require(n.In(1).element() == ElementType::kUint8 && IsFloat(n.In(2).element()),
          "the weights must be uint8, and the scales floats");
  const int64_t blocks = CeilDiv(matrix.depth, block).value();
  const auto by_column = [&](size_t input, const Expr& count, int64_t in_element) {
    const Expr elements = CeilDiv(count, in_element);
    return StridedWeight{n.Reshape(n.In(input), {columns, elements}),
                         {0, (elements * in_element).value(), 1}};
  };
  matrix.codes = by_column(1, Expr(blocks) * block, in_byte);
  matrix.scales = by_column(2, blocks, 1);
  if (n.HasInput(3)) {
    const ElementType type = n.In(3).element();
    Require(IsFloat(type) || type == ElementType::kUint8,
            "the zero points must be uint8 or floats");
    matrix.zero_points = by_column(3, blocks, IsFloat(type) ? 1 : in_byte);
  }
  if (n.HasInput(4)) GatherBlocks(n, blocks, matrix);
  const Value product = TimesWeights(n, n.In(0), matrix);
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
  const Value scales = n.Reshape(n.In(2), {blocks, 1, 1});
  Require(bytes.element() == ElementType::kUint8, "the weights must be uint8");
  const int64_t depth = n.Int("K");
  const WeightMatrix packed{.columns = n.Int("N"),
                            .depth = depth,
                            .codes = {bytes, {0, depth, 1}},
                            .bits = 4,
                            .block = block,
                            .scales = {scales, {0, depth / block, 1}},
                            .table = table};
  if (n.Flag("transB", true) && depth % block == 0 && CanStayPacked(n, packed))
    return TimesWeights(n, n.In(0), packed);
  NoteUnpacked(n);
  const Real whole =
      Real{&n, n.Pad(bytes, {0}, {blocks * (block / 2) - bytes.shape()[0]}, n.Scalar(bytes, 0))}
          .Shaped({blocks, block / 2, 1});
  const Real shifts = whole.Like(4) - CountAlong(n, 2, 2, 3, ElementType::kUint8) * 4;
  const Real values{&n, LookUp(n, n.Constant(table),
                               (whole.With(Op::kShiftRight, shifts) & whole.Like(15)).value)};
  const Real weights = values * Real{&n, scales}.As(ElementType::kFloat32);
  const Value matrix =
      n.Reshape(n.Slice(weights.Shaped({blocks * block}).value, 0, 0, count), shape);
  return TimesTransposed(n, n.Flag("transB", true) ? matrix : n.Transpose(matrix, {1, 0}));
}

// Returns some rows of a table. One of a packed type has them decoded after they are gathered,
// unless they share bytes.
Value RowsOf(OnnxNode& n, Value table, int64_t axis) {
  const PackedType* packed = n.PackedTypeAt(0);
  const auto bytes = n.knowledge().undecoded.find(table);
  const int64_t last = table.rank() - 1;
  if (bytes == n.knowledge().undecoded.end() || axis == last ||
      Mod(table.shape()[last] * packed->bits, 8) != 0)
    return Take(n, table, n.In(1), axis);
  const Exprs shape = Resized(table.shape(), last, FloorDiv(table.shape()[last] * packed->bits, 8));
  const Value rows = Take(n, n.Reshape(bytes->second, shape), n.In(1), axis);
  return Decode(n, n.Reshape(rows, {rows.type().elements()}), *packed,
                Resized(rows.shape(), rows.rank() - 1, table.shape()[last]));
}

// Only the rows that are gathered are scaled.
Value GatherBlockQuantized(OnnxNode& n) {
  const int64_t rank = n.In(0).rank();
  const int64_t axis = NormalAxis(n.Int("gather_axis", 0), rank);
  const int64_t blocked = NormalAxis(n.Int("quantize_axis", 1), rank);
  const int64_t block = n.Int("block_size", 128);
  Require(block > 0 && n.In(2).rank() == rank,
          "block_size must be positive, and the scales must have the data's rank");
  const int bits = n.PackedTypeAt(0) != nullptr ? 8 : FieldBits(n, "bits");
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
      Real{&n, UnpackBits(n, RowsOf(n, n.In(0), axis), bits)}.As(ElementType::kFloat32);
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
