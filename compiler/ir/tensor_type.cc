#include "compiler/ir/tensor_type.h"

#include <algorithm>
#include <numeric>

namespace kiln::compiler {
namespace {

// Reorders one entry per axis into memory order. A blocked axis yields two entries: `outer` gives
// the one at the axis's own position, and `inner` gives the one that goes last.
template <typename Outer, typename Inner>
Exprs InMemoryOrder(const TensorType& type, const Exprs& logical, Outer outer, Inner inner) {
  const Layout& layout = type.layout;
  Exprs physical;
  for (const int axis : type.AxisOrder()) {
    physical.push_back(axis == layout.blocked_axis ? outer(logical[axis], layout.block)
                                                   : logical[axis]);
  }
  if (layout.block > 1) physical.push_back(inner(logical[layout.blocked_axis], layout.block));
  return physical;
}

Exprs StoredShape(const TensorType& type) {
  Exprs shape = type.shape;
  if (type.layout.whole > 0) shape[type.layout.part_axis] = type.layout.whole;
  return InMemoryOrder(type, shape, CeilDiv, [](const Expr&, const Expr& block) { return block; });
}

}  // namespace

Expr TensorType::bytes() const { return Product(StoredShape(*this)) * BytesOf(element); }

Expr TensorType::Offset(const Exprs& index) const {
  Exprs moved = index;
  if (layout.whole > 0) moved[layout.part_axis] = moved[layout.part_axis] + layout.start;
  return Linearize(InMemoryOrder(*this, moved, FloorDiv, Mod), StoredShape(*this));
}

std::vector<int> TensorType::AxisOrder() const {
  if (!layout.order.empty()) return layout.order;
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

TensorType TensorType::WithOrder(const std::vector<int>& order) const {
  std::vector<int> moving = order;
  std::erase_if(moving, [&](int axis) { return shape[axis] == 1; });
  return std::ranges::is_sorted(moving) ? Plain() : TensorType{element, shape, {order}};
}

void TensorType::Check() const {
  Require(shape.size() <= kMaxRank, "a tensor has rank ", shape.size(), "; the limit is ",
          kMaxRank);
  int64_t elements = 1;
  for (const Expr& dimension : shape) {
    if (!dimension.is_constant()) continue;
    Require(dimension.value() >= 0, "the shape ", shape, " has a negative dimension");
    const int64_t extent = std::max<int64_t>(dimension.value(), 1);
    Require(extent <= kMaxElements / elements, "the shape ", shape,
            " is past the limit of 2^40 elements");
    elements *= extent;
  }
  if (layout.is_plain()) return;
  const std::vector<int> order = AxisOrder();
  Require(IsPermutation({order.begin(), order.end()}, shape.size()) && layout.block >= 1 &&
              layout.blocked_axis >= 0 && layout.blocked_axis < rank() &&
              (layout.whole == 0 ||
               (layout.start >= 0 && layout.whole <= kMaxElements && layout.start <= layout.whole &&
                shape[layout.part_axis].value() <= layout.whole - layout.start)),
          "the layout does not fit the shape ", shape);
}

std::ostream& operator<<(std::ostream& out, const TensorType& type) {
  out << type.element << type.shape;
  if (type.layout.is_plain()) return out;
  std::vector<std::string> axes;
  for (const int axis : type.AxisOrder()) {
    const bool blocked = type.layout.block > 1 && axis == type.layout.blocked_axis;
    axes.push_back(blocked ? Cat(axis, "/", type.layout.block) : Cat(axis));
    if (type.layout.whole > 0 && axis == type.layout.part_axis)
      axes.back() += Cat("@", type.layout.start, ":", type.layout.whole);
  }
  return out << '{' << Join(axes) << '}';
}

TensorType ParseTensorType(Scanner& in) {
  TensorType type{in.Type(), in.Expressions(), {}};
  if (in.Accept("{")) {
    in.List("}", [&] {
      type.layout.order.push_back(static_cast<int>(in.Integer()));
      if (in.Accept("/")) {
        type.layout.blocked_axis = type.layout.order.back();
        type.layout.block = in.Integer();
      }
      if (!in.Accept("@")) return;
      type.layout.part_axis = type.layout.order.back();
      type.layout.start = in.Integer();
      in.Expect(":");
      type.layout.whole = in.Integer();
    });
  }
  type.Check();
  return type;
}

bool IsPermutation(const std::vector<int64_t>& axes, size_t rank) {
  std::vector<int64_t> in_order(rank);
  std::iota(in_order.begin(), in_order.end(), 0);
  return std::ranges::is_permutation(axes, in_order);
}

}  // namespace kiln::compiler
