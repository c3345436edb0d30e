#include "fusion/partition.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <set>

#include "compiler/ir/builder.h"
#include "compiler/ir/ranges.h"
#include "fusion/pattern_kind.h"

namespace kiln::fusion {
namespace {

using compiler::Axes;
using compiler::Expr;
using compiler::Exprs;
using compiler::Graph;
using compiler::IsView;
using compiler::Node;
using compiler::Op;
using compiler::Ranges;
using compiler::Value;

// These bound the size of a kernel's code, and the depth of recursion in lowering.
constexpr size_t kMaxGroupOperands = 160;
constexpr size_t kMaxIndexLength = 400;
constexpr int kMaxViewChain = 12;
// The limits on recomputing a cheap producer: how many operations it may have, and at how many uses
// it may be computed.
constexpr int kMaxRecomputed = 4;
constexpr size_t kMaxCopies = 4;
constexpr int64_t kLongestShortAxis = 7;
constexpr int64_t kDeepestShallowProduct = 256;

size_t LengthOf(const Exprs& index) {
  size_t length = 0;
  for (const Expr& expr : index) {
    for (const Expr::Term& term : expr.terms()) {
      for (const auto& atom : term.factors) length += atom->text.size();
    }
  }
  return length;
}

// How a group's root reads the elements of a value, from the least to the most favourable to
// fusion.
enum class Reading : uint8_t {
  kFromMemory,  // The value is read at varying addresses, or many times over.
  kRepeated,    // Each element is used by several elements of the root.
  kAtMostOnce,
  kExactlyOnce,  // Elements match the root's one to one, as an epilogue needs.
};

// One path from a group's root to a value.
struct Use {
  size_t group = 0;
  const Node* user = nullptr;
  Exprs index;  // Over the root's axes i0..., and r0... where a reduction runs along that axis.
  Reading reading = Reading::kExactlyOnce;
  bool aligned = true;  // Only maps, broadcasts and reductions lie on the path.

  Use AtMost(Reading limit) const {
    Use looser = *this;
    looser.reading = std::min(reading, limit);
    return looser;
  }
};

struct Group {
  const Node* root = nullptr;
  size_t operands = 0;
  // Whether it has a contraction, or a reduction that only an epilogue follows.
  bool has_anchor = false;
  // The axes of a row: all reductions of the group run along them, and are done row by row.
  std::optional<Axes> row;
};

// A chain of views, collapsed into one index map over its source.
struct Chain {
  Value source;
  Exprs index;
  Reading reading = Reading::kExactlyOnce;
  bool aligned = true;
  int length = 0;
};

Reading ReadingThrough(const Node& view) {
  const Expr read = view.operands[0].type().elements();
  const Expr written = view.type().elements();
  if (view.op == Op::kRemap ? view.attributes.contains("reshapes") : read == written)
    return Reading::kExactlyOnce;
  return compiler::ProveAtMost(written, read) ? Reading::kAtMostOnce : Reading::kRepeated;
}

// Returns whether `root` stores a shallow convolution's channels far apart, as a model's outputs
// need. The product would spend its time on those stores, where a kernel of its own can transpose
// in registers.
bool ScattersChannels(const Node& product, const Node& root) {
  const auto is_short = [](const Expr& extent) {
    return compiler::ProveAtMost(extent, kLongestShortAxis);
  };
  const Exprs& shape = product.type().shape;
  return product.op == Op::kContract && root.op == Op::kCopy && root.type().shape == shape &&
         root.type().layout.is_plain() && !product.type().layout.is_plain() &&
         !is_short(shape.back()) && !is_short(shape[product.type().AxisOrder().back()]) &&
         compiler::ProveAtMost(compiler::Product(product.exprs("extents")), kDeepestShallowProduct);
}

class Partitioner {
 public:
  Partitioner(const Graph& graph, bool fuse) : graph_(graph), fuse_(fuse) {}

  Roots Run() {
    for (const auto& node : graph_.nodes) {
      if (compiler::IsControl(node->op)) Keep(node->operands, "the launch plan reads it");
    }
    Keep(graph_.outputs, "it is an output of the graph");
    if (!fuse_) KeepViewsApart();
    for (const auto& node : graph_.nodes) {
      if (IsView(node->op)) FollowChain(*node);
      FollowRows(*node);
      if (fuse_ && compiler::IsMap(node->op)) FollowCheap(*node);
    }
    for (const auto& node : graph_.nodes | std::views::reverse) {
      if (node->operands.empty() || compiler::IsControl(node->op) ||
          (IsView(node->op) && !roots_.contains(node.get())))
        continue;
      if (roots_.contains(node.get()) || uses_.contains(node.get())) Place(*node);
    }
    return std::move(roots_);
  }

 private:
  void Keep(const compiler::Values& values, std::string_view reason) {
    for (const Value value : values) {
      if (!IsArgument(value)) roots_[value.node] = reason;
    }
  }

  // Records a map as cheap if it takes only a few instructions, depends only on arguments and
  // literals, and has at most one operand that is not a broadcast.
  void FollowCheap(const Node& node) {
    int cost = 1;
    int large = 0;
    for (const Value operand : node.operands) {
      const Value source = operand.op() == Op::kBroadcast ? operand.operand(0) : operand;
      if (const auto found = cheap_.find(source.node); found != cheap_.end()) {
        cost += found->second;
      } else if (!IsArgument(source) && !source.node->operands.empty()) {
        return;
      }
      large += source == operand ? 1 : 0;
    }
    const bool expensive = (node.op >= Op::kSqrt && node.op <= Op::kAtanh) ||
                           (node.op >= Op::kDiv && node.op <= Op::kPow);
    if (!expensive && !node.attributes.contains("row_major") && large <= 1 &&
        cost <= kMaxRecomputed)
      cheap_[&node] = cost;
  }

  // Gives each group that reads a cheap node its own copy, if there are several such groups but not
  // many. Returns whether it did.
  bool Recompute(const Node& node) {
    if (!cheap_.contains(&node) || roots_.contains(&node)) return false;
    const std::vector<Use> uses = uses_.at(&node);
    std::set<size_t> readers;
    for (const Use& use : uses) {
      if (use.reading < Reading::kAtMostOnce || KindOf(*use.user) == PatternKind::kOpaque ||
          LengthOf(use.index) > kMaxIndexLength)
        return false;
      readers.insert(use.group);
    }
    if (readers.size() < 2 || uses.size() > kMaxCopies) return false;
    for (const Use& use : uses) {
      for (const Value operand : node.operands) Record(operand, use);
    }
    return true;
  }

  void KeepViewsApart() {
    for (const auto& node : graph_.nodes) {
      for (const Value operand : node->operands) {
        if (IsView(operand.op()) && operand.op() != Op::kBroadcast &&
            operand.node->origin != node->origin &&
            !compiler::IsWeight(compiler::BehindViews(operand))) {
          roots_.emplace(operand.node, "fusion is off");
        }
      }
    }
  }

  void FollowChain(const Node& view) {
    const Value operand = view.operands[0];
    const Exprs& shape = view.type().shape;
    Chain chain{operand, compiler::SourceIndex(view, compiler::Variables("i", shape.size())),
                ReadingThrough(view), view.op == Op::kBroadcast, 1};
    const Ranges ranges("i", shape);
    chain.index = ranges.Simplify(chain.index);
    if (IsView(operand.op()) && !roots_.contains(operand.node)) {
      const Chain& inner = chains_.at(operand.node);
      const Exprs index =
          ranges.Simplify(compiler::Substitute(inner.index, compiler::Bind("i", chain.index)));
      if (inner.length < kMaxViewChain && LengthOf(index) <= kMaxIndexLength) {
        chain = {inner.source, index, std::min(chain.reading, inner.reading),
                 chain.aligned && inner.aligned, inner.length + 1};
      } else {
        roots_.emplace(operand.node, "the chain of views is too long");
      }
    }
    chains_[&view] = chain;
  }

  // Records the values that have one element for each row of some reduction.
  void FollowRows(const Node& node) {
    if (node.op == Op::kReduce) rows_[&node] = node.integers("axes");
    if (!compiler::IsMap(node.op)) return;
    for (const Value operand : node.operands) {
      if (const auto found = rows_.find(operand.node); found != rows_.end())
        rows_.emplace(&node, found->second);
    }
  }

  // Records a use of the value behind a chain of views, unless one of the views is itself a root.
  void Record(Value value, Use use) {
    const Ranges ranges("i", groups_[use.group].root->type().shape);
    while (IsView(value.op()) && !roots_.contains(value.node)) {
      const Chain& chain = chains_.at(value.node);
      Value first_root = value;
      while (first_root != chain.source && !roots_.contains(first_root.node))
        first_root = first_root.operand(0);
      if (first_root != chain.source) return;
      if (use.reading != Reading::kFromMemory)
        use.index =
            ranges.Simplify(compiler::Substitute(chain.index, compiler::Bind("i", use.index)));
      use.reading = std::min(use.reading, chain.reading);
      use.aligned &= chain.aligned;
      value = chain.source;
    }
    if (!value.node->operands.empty() && !IsArgument(value))
      uses_[value.node].push_back(std::move(use));
  }

  void Place(const Node& node) {
    if (Recompute(node)) return;
    Use own;
    std::string_view boundary =
        roots_.contains(&node) ? roots_[&node] : Join(node, uses_.at(&node), own);
    if (!boundary.empty()) {
      roots_[&node] = boundary;
      own = {groups_.size(), &node,
             Ranges("i", node.type().shape).Simplify(compiler::Variables("i", node.type().rank()))};
      Group& group = groups_.emplace_back(&node);
      if (node.op == Op::kReduce) group.row = node.integers("axes");
    }
    uses_.erase(&node);
    own.user = &node;
    groups_[own.group].operands += node.operands.size();
    for (size_t i = 0; i < node.operands.size(); ++i)
      Record(node.operands[i], UseOfOperand(node, i, own));
  }

  static Use UseOfOperand(const Node& node, size_t position, const Use& own) {
    const Value operand = node.operands[position];
    const PatternKind kind = KindOf(node);
    const bool is_inserted = node.op == Op::kInsert && position + 1 == node.operands.size();
    if (kind == PatternKind::kElementwise || is_inserted) return own;
    Use use = own.AtMost(Reading::kAtMostOnce);
    if (kind == PatternKind::kReduction) {
      for (const int64_t axis : node.integers("axes"))
        use.index[axis] = Expr::Variable(Cat("r", axis));
      return use;
    }
    use.aligned = false;
    if (IsView(node.op)) {
      use.index = compiler::SourceIndex(node, own.index);
      use.reading = std::min(own.reading, ReadingThrough(node));
    } else if (node.op == Op::kGather && position > 0) {
      use.index = compiler::BroadcastIndex(operand.shape(), own.index);
    } else if ((node.op == Op::kPad && position == 0) ||
               (node.op == Op::kConcat && compiler::BehindViews(operand).op() != Op::kConcat)) {
      // Each operand is read at its own offset, so its index must differ from the others'.
      for (Expr& expr : use.index) expr = expr + Expr::Variable(Cat("part", position));
    } else {
      use.reading = Reading::kFromMemory;
    }
    return use;
  }

  // Returns whether every use reads `node` only within the row that the root is computing.
  bool StaysInRow(const Node& node, const std::vector<Use>& uses, const Axes& row) const {
    const Group& group = groups_[uses[0].group];
    const Exprs& frame = group.root->type().shape;
    if (group.has_anchor || group.row.value_or(row) != row || node.type().rank() != frame.size())
      return false;
    for (int64_t d = 0; d < frame.size(); ++d) {
      if (!std::ranges::binary_search(row, d) && node.type().shape[d] != frame[d]) return false;
    }
    return std::ranges::all_of(uses, &Use::aligned);
  }

  // Returns why `node` cannot join its users' group. If it can, returns an empty string and sets
  // `own` to the way that the root reads it.
  std::string_view Join(const Node& node, const std::vector<Use>& uses, Use& own) {
    own = uses[0];
    bool same_index = true;
    for (const Use& use : uses) {
      if (use.group != own.group) return "several groups read it";
      if (!fuse_ && use.user->origin != node.origin) return "fusion is off";
      same_index &= use.index == own.index;
      own.reading = std::min(own.reading, use.reading);
      own.aligned &= use.aligned;
    }
    Group& group = groups_[own.group];
    const PatternKind kind = KindOf(node);
    if (kind == PatternKind::kOpaque) return "its operation does not fuse";
    if (node.attributes.contains("row_major")) return "its result is read many times";
    if (own.reading == Reading::kFromMemory) return "its user reads it from memory";
    if (group.operands + node.operands.size() > kMaxGroupOperands ||
        LengthOf(own.index) > kMaxIndexLength) {
      return "its user's group is full";
    }
    const bool computed_in_place =
        kind == PatternKind::kElementwise || kind == PatternKind::kInjective;
    if (computed_in_place && same_index && own.reading >= Reading::kAtMostOnce) return {};

    const auto own_row = rows_.find(&node);
    const std::optional<Axes> row = own_row != rows_.end() ? own_row->second : group.row;
    if (kind != PatternKind::kContraction && row && StaysInRow(node, uses, *row)) {
      group.row = row;
      own.reading = Reading::kAtMostOnce;
      for (const int64_t axis : *row)
        own.index[axis] = node.type().shape[axis] == 1 ? 0 : Expr::Variable(Cat("r", axis));
      return {};
    }
    if (computed_in_place) return "it would be computed more than once";
    if (!same_index || own.reading != Reading::kExactlyOnce) return "its user is not an epilogue";
    if (group.has_anchor || group.row) return "its user's group has a reduction or a contraction";
    if (ScattersChannels(node, *group.root)) return "its user changes its layout";
    group.has_anchor = true;
    return {};
  }

  const Graph& graph_;
  bool fuse_;
  Roots roots_;
  std::vector<Group> groups_;
  std::unordered_map<const Node*, Chain> chains_;
  std::unordered_map<const Node*, Axes> rows_;
  std::unordered_map<const Node*, int> cheap_;
  std::unordered_map<const Node*, std::vector<Use>> uses_;
};

}  // namespace

Roots Partition(const Graph& graph, bool fuse) { return Partitioner(graph, fuse).Run(); }

}  // namespace kiln::fusion
