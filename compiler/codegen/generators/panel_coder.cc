#include "compiler/codegen/generators/panel_coder.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

#include "compiler/codegen/generators/generators.h"

namespace kiln::compiler {

Panel::Panel(const Coder& c, const Node& node, const Code& task)
    : c_(c),
      node_(node),
      bits_(node.expr("bits").value()),
      depth_(node.expr("depth").value()),
      run_(std::gcd(node.expr("block").value(), kLongestRun)) {
  const int64_t panels = node.operands.at(1).shape().at(1).value();
  const Code band = task / panels;
  const bool has_experts = node.expr("experts") != 0;
  if (has_experts) {
    const Code starts = c.Buffer(node.operands.size() - 1) + band * 8;
    first_row_ = c.LoadOne(ElementType::kInt64, starts);
    end_row_ = c.LoadOne(ElementType::kInt64, starts + 8);
  } else {
    first_row_ = band * kRowsInTask;
    end_row_ = c.Size(node.type().shape[0]).Min(first_row_ + kRowsInTask);
  }
  first_column_ = task % panels * kPanelColumns;
  const auto panel_of = [&](size_t operand) {
    return c.Buffer(operand) + (has_experts ? task : task % panels) * PanelBytes(operand);
  };
  codes_ = panel_of(1);
  if (bits_ > 0) scales_ = panel_of(2);
  if (node.expr("zero_points") != 0) zero_points_ = panel_of(3);
}

Code Panel::BlockOf(const Code& run) const { return run / (node_.expr("block").value() / run_); }

Code Panel::Words(const Code& word, const Code& column) const {
  const Code words = c_.Load(ElementType::kInt32, codes_ + (word * kPanelColumns + column) * 4);
  if (node_.expr("signed") == 0) return words;
  int64_t sign_bits = 0;
  for (int64_t bit = bits_ - 1; bit < 32; bit += bits_) sign_bits |= int64_t{1} << bit;
  return words ^ sign_bits;
}

Code Panel::Floats(const Code& step, const Code& column) const {
  const ElementType type = node_.operands[1].element();
  return c_.Load(type, codes_ + (step * kPanelColumns + column) * BytesOf(type));
}

Code Panel::Scales(const Code& run, const Code& column) const {
  const ElementType type = node_.operands[2].element();
  return c_.Load(type, scales_ + (BlockOf(run) * kPanelColumns + column) * BytesOf(type));
}

Code Panel::ZeroPoints(const Code& run, const Code& column) const {
  const int64_t middle = int64_t{1} << (bits_ - 1);
  if (!zero_points_) return c_.Integers(node_.expr("starts_at_zero") != 0 ? 0 : middle);
  const Code block = BlockOf(run);
  if (const ElementType type = zero_point_type(); IsFloat(type))
    return c_.Load(type, zero_points_ + (block * kPanelColumns + column) * BytesOf(type));
  const int64_t in_byte = 8 / bits_;
  const Code bytes =
      c_.Load(ElementType::kUint8, zero_points_ + block / in_byte * kPanelColumns + column);
  const Code shift = c_.Cast(ElementType::kInt64, ElementType::kInt32, block % in_byte * bits_);
  const Code fields =
      c_.Cast(ElementType::kUint8, ElementType::kInt32, bytes) >> shift & (2 * middle - 1);
  return node_.expr("signed") == 0 ? fields : fields ^ middle;
}

// With one tile of rows the weights are read in order and without a pause. With more, the memory
// would fall idle while the later tiles reuse the panel.
void Panel::PrefetchNext(const Code& tile, const Code& tiles) const {
  constexpr int64_t kMostPrefetchedAtOnce = 4096;
  c_.If(tiles > 1, [&] {
    for (size_t operand = 1; operand <= (bits_ > 0 ? 2 : 1); ++operand) {
      const int64_t bytes = PanelBytes(operand);
      const Code share = (c_.Size(bytes / kLineBytes) / tiles + 1) * kLineBytes;
      const Code next = (operand == 1 ? codes_ : scales_) + bytes + tile * share;
      c_.For(c_.Size(0), share.Min(kMostPrefetchedAtOnce), kLineBytes,
             [&](const Code& line) { c_.Prefetch(next + line); });
    }
  });
}

void Panel::PrefetchRun(const Code& run) const {
  const int64_t bytes = run_ * bits_ / 8 * kPanelColumns;
  for (int64_t line = 0; line < bytes; line += kLineBytes) c_.Prefetch(codes_ + run * bytes + line);
  const int64_t of_scales = kPanelColumns * BytesOf(node_.operands[2].element());
  for (int64_t line = 0; line < of_scales; line += kLineBytes)
    c_.Prefetch(scales_ + BlockOf(run) * of_scales + line);
}

int64_t Panel::PanelBytes(size_t operand) const {
  const TensorType& type = node_.operands.at(operand).type();
  return Product(std::span(type.shape).subspan(2)).value() * BytesOf(type.element);
}

bool Panel::MayLeave(int64_t rows, int64_t tallest) const {
  const Expr& count = node_.type().shape[0];
  if (!count.is_constant()) return true;
  if (rows == tallest || node_.expr("experts") != 0) return count.value() >= rows;
  return (count.value() % kRowsInTask % tallest & rows) != 0;
}

// The shorter tiles are powers of two, so each is needed at most once.
void Panel::ForEachTile(const Code& first, const Code& end, int64_t rows, int64_t vectors,
                        const std::function<void(const ProductTile&)>& body) const {
  constexpr int64_t kMostVectors = 4;
  Code start = first;
  for (int64_t height = rows; height > 0;
       height = static_cast<int64_t>(std::bit_floor<uint64_t>(height - 1))) {
    if (!MayLeave(height, rows)) continue;
    const auto fitting = static_cast<int64_t>(std::bit_floor<uint64_t>(rows * vectors / height));
    const int64_t width = std::min({fitting, kMostVectors, kPanelColumns / c_.lanes()});
    const Code stop = start + (end - start) / height * height;
    c_.For(start, stop, height, [&](const Code& row) {
      if (height == rows) PrefetchNext((row - start) / height, (stop - start) / height);
      c_.For(kPanelColumns, width * c_.lanes(),
             [&](const Code& column) { body({height, width, row, column}); });
    });
    start = stop;
  }
}

std::pair<Code, Code> Panel::ResultOf(const ProductTile& tile, int64_t row, int64_t vector) const {
  const int64_t columns = node_.type().shape[1].value();
  const Code column = first_column_ + tile.column + vector * c_.lanes();
  return {c_.Buffer(node_.operands.size()) + ((tile.row + row) * columns + column) * 4,
          columns % kPanelColumns == 0 ? Code() : c_.Size(columns) - column};
}

Code Panel::LoadResult(const ProductTile& tile, int64_t row, int64_t vector) const {
  const auto [address, count] = ResultOf(tile, row, vector);
  return c_.Load(ElementType::kFloat32, address, count);
}

void Panel::StoreResult(const ProductTile& tile, int64_t row, int64_t vector,
                        const Code& value) const {
  const auto [address, count] = ResultOf(tile, row, vector);
  c_.Store(address, value, count);
}

void GeneratePackedProduct(Coder& c, const Node& node) {
  c.ForEachTask([&](const Code& task) {
    const Panel panel(c, node, task);
    node.expr("bytes") != 0 ? MultiplyBytes(c, panel) : MultiplyFloats(c, panel);
  });
}

}  // namespace kiln::compiler
