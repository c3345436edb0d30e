#include "compiler/passes/use_winograd.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "compiler/ir/ranges.h"
#include "compiler/ir/weight_transforms.h"
#include "compiler/passes/access.h"
#include "compiler/passes/products.h"
#include "compiler/passes/readers.h"
#include "compiler/passes/rewrite.h"

namespace kiln::compiler {
namespace {

// The transforms take whole vectors of channels, and no target's is longer than this.
constexpr int64_t kLeastWinogradChannels = 16;
constexpr size_t kLongestEpilogue = 32;

// The costs that choose a tile are in products of two numbers. Reading a weight from memory takes
// as long as the first, and transforming an element as long as the second.
constexpr double kCostOfWeight = 12;
constexpr double kCostOfTransform = 16;
// An open height or width is taken to be this, which is small enough not to favour large filters.
constexpr int64_t kGuessedSide = 14;

// Returns the padding above and to the left, or nothing if the node is no convolution of the kind.
std::optional<Exprs> PadsOfPlain3x3(const Node& node) {
  if (node.op != Op::kContract || node.type().rank() != 4 || node.operands[0].rank() != 4 ||
      node.type().element != ElementType::kFloat32 ||
      node.operands[0].element() != ElementType::kFloat32)
    return std::nullopt;
  const Exprs& image = node.operands[0].shape();
  const Exprs& result = node.type().shape;
  const Exprs i = Variables("i", 4);
  const Exprs r = Variables("r", 3);
  const Exprs& left = node.exprs("left");
  const Exprs pads = {i[2] + r[0] - left[2], i[3] + r[1] - left[3]};
  const bool matches = node.exprs("extents") == Exprs{3, 3, image[1]} && image[0] == result[0] &&
                       node.operands[1].shape() == Exprs{result[1], image[1], 3, 3} &&
                       node.exprs("right") == Exprs{i[1], r[2], r[0], r[1]} && left[0] == i[0] &&
                       left[1] == r[2] && std::ranges::all_of(pads, &Expr::is_constant) &&
                       image[1].is_constant() && result[1].is_constant();
  return matches ? std::optional(pads) : std::nullopt;
}

// Returns the side of the quickest tile, or 0 if the direct convolution is quicker.
int64_t BestWinogradTile(const Node& conv) {
  const Exprs& shape = conv.type().shape;
  const int64_t channels = conv.operands[0].shape()[1].value();
  const int64_t filters = shape[1].value();
  if (std::min(channels, filters) < kLeastWinogradChannels) return 0;
  const auto tiles_of = [&](int64_t tile) {
    const auto along = [&](const Expr& side) {
      return CeilDiv(side.is_constant() ? side : kGuessedSide, tile);
    };
    return static_cast<double>(
        ((shape[0].is_constant() ? shape[0] : 1) * along(shape[2]) * along(shape[3])).value());
  };
  const auto products = [&](double rows) {
    return std::max(rows, kCostOfWeight) * static_cast<double>(channels * filters);
  };
  int64_t best = 0;
  double least = 9 * products(tiles_of(1));
  for (const int64_t tile : {2, 4}) {
    const double tiles = tiles_of(tile);
    const double cost =
        static_cast<double>(WinogradPlanes(tile)) *
        (products(tiles) + kCostOfTransform * tiles * static_cast<double>(channels + filters));
    if (cost < least) std::tie(best, least) = std::pair(tile, cost);
  }
  return best;
}

TensorType ChannelsLast(const TensorType& type) { return type.WithOrder({0, 2, 3, 1}); }

// Where an epilogue finds one of its operands: in a literal, or at an offset in a tensor.
struct EpilogueOperand {
  explicit EpilogueOperand(Value operand) {
    const Ranges ranges("i", operand.shape());
    const Access access =
        Access{operand, ranges.Simplify(Variables("i", operand.rank()))}.OfStorage(ranges);
    source = access.value;
    offset = ranges.Simplify(source.type().Offset(access.index));
  }
  bool is_literal() const { return source.op() == Op::kConstant; }
  bool is_readable() const {
    if (is_literal()) return source.rank() == 0;
    Expr stride;
    return source.element() == ElementType::kFloat32 && IsLinearIn(offset, "i1", &stride) &&
           (stride == 0 || stride == 1);
  }

  Value source;
  Expr offset;
};

class WinogradRewriter {
 public:
  WinogradRewriter(Graph& graph, PassListener& listener)
      : graph_(graph), listener_(listener), readers_(ReadersIn(graph)) {
    for (const auto& node : graph.nodes) positions_.emplace(node.get(), positions_.size());
  }

  bool Run() {
    for (const auto& node : graph_.nodes) {
      if (!PadsOfPlain3x3(*node) || BestWinogradTile(*node) == 0) continue;
      if (node->operands[1].op() != Op::kWeight) {
        listener_.FellBack(*node, "its filter is computed, so it cannot have Winograd's transform");
        continue;
      }
      const std::vector<Node*> chain = WithEpilogue(*node);
      taken_.insert(chain.begin(), chain.end());
      chains_[chain.back()] = chain;
    }
    return RewriteOnce(graph_, listener_, [&](Node& node, Builder& /*builder*/) {
      const auto found = chains_.find(&node);
      return found == chains_.end() ? Value() : Build(found->second);
    });
  }

 private:
  bool CanFollow(const Node* node, const std::vector<Node*>& chain) const {
    const auto is_usable = [&](Value operand) {
      return std::ranges::count(chain, operand.node) > 0 ||
             (operand.rank() == 4 && EpilogueOperand(operand).is_readable());
    };
    return node != nullptr && IsMap(node->op) && !IsCast(node->op) && node->op != Op::kCopy &&
           !taken_.contains(node) && node->type().shape == chain[0]->type().shape &&
           node->type().layout == chain[0]->type().layout &&
           std::ranges::all_of(node->operands, is_usable);
  }

  // Returns the convolution and the longest run of elementwise operations after it in which only
  // the last is read by any other node.
  std::vector<Node*> WithEpilogue(Node& conv) const {
    std::vector<Node*> chain = {&conv};
    size_t length = 1;
    std::map<size_t, const Node*> waiting;  // The readers of the chain, in the graph's order.
    while (chain.size() < kLongestEpilogue) {
      for (const Node* reader : readers_.at(chain.back()))
        waiting.emplace(reader == nullptr ? positions_.size() : positions_.at(reader), reader);
      if (waiting.empty() || !CanFollow(waiting.begin()->second, chain)) break;
      chain.push_back(graph_.nodes[waiting.begin()->first].get());
      waiting.erase(waiting.begin());
      if (waiting.empty() && chain.back()->type().element == ElementType::kFloat32)
        length = chain.size();
    }
    chain.resize(length);
    return chain;
  }

  // Adds the chain's operations to `output` as its region, and what they read as its operands.
  static void AddEpilogue(const std::vector<Node*>& chain, Node& output) {
    const TensorType scalar{ElementType::kFloat32};
    Builder b(output.regions.emplace_back());
    std::map<Value, Value> inside = {{chain[0]->result(), b.Input(scalar)}};
    Exprs offsets;
    const auto read = [&](const EpilogueOperand& operand) {
      if (operand.is_literal()) return b.Constant(operand.source.node->tensor("value"));
      output.operands.push_back(operand.source);
      offsets.push_back(operand.offset);
      return b.Input(scalar);
    };
    for (Node* node : std::span(chain).subspan(1)) {
      Values operands;
      for (const Value operand : node->operands) {
        if (!inside.contains(operand)) inside[operand] = read(EpilogueOperand(operand));
        operands.push_back(inside[operand]);
      }
      inside[node->result()] = b.Make(node->op, operands, {node->type().element});
    }
    b.graph().outputs = {inside.at(chain.back()->result())};
    output.attributes["offsets"] = offsets;
  }

  Value Build(const std::vector<Node*>& chain) const {
    const Node& conv = *chain[0];
    Builder b(graph_, conv.origin);
    const int64_t tile = BestWinogradTile(conv);
    const int64_t planes = WinogradPlanes(tile);
    const Exprs& shape = conv.type().shape;
    const Exprs grid = {shape[0], CeilDiv(shape[2], tile), CeilDiv(shape[3], tile)};
    const Expr tiles = Product(grid);
    const auto attributes_for = [&](const Expr& channels) {
      return Attributes{{"tile", Expr(tile)},
                        {"grid", grid},
                        {"tasks", tiles * WinogradParts(channels.value())},
                        {"operations", Exprs{tiles, channels * (planes * 2 * tile)}},
                        {"reads", tiles * channels * (4 * planes)}};
    };

    Value image = conv.operands[0];
    if (IsView(image.op()) || image.type() != ChannelsLast(image.type()))
      image = b.Make(Op::kCopy, {image}, ChannelsLast(image.type()));
    const Expr channels = image.shape()[1];
    Attributes attributes = attributes_for(channels);
    attributes["pads"] = PadsOfPlain3x3(conv).value();
    const Value patches = b.Make(Op::kWinogradInput, {image},
                                 {ElementType::kFloat32, {planes, tiles, channels}}, attributes);

    const Value filter = PrecomputeTransform(b, Op::kWinogradFilter, conv.operands[1],
                                             WinogradFilterShape(conv.operands[1].shape(), tile),
                                             {{"tile", Expr(tile)}});
    const Value products = BatchedProduct(patches, filter, b);

    Node output{
        Op::kWinogradOutput, {products}, {ChannelsLast(conv.type())}, attributes_for(shape[1])};
    AddEpilogue(chain, output);
    listener_.Count(Cat("convolutions in tiles of ", tile), 1);
    const Value result = b.Append(std::move(output))->result();
    return result.type() == conv.type() ? result : b.Make(Op::kCopy, {result}, conv.type());
  }

  Graph& graph_;
  PassListener& listener_;
  ReaderLists readers_;
  std::unordered_map<const Node*, size_t> positions_;
  std::set<const Node*> taken_;
  std::map<const Node*, std::vector<Node*>> chains_;  // By their last node.
};

}  // namespace

bool UseWinograd(Graph& graph, PassListener& listener) {
  return WinogradRewriter(graph, listener).Run();
}

}  // namespace kiln::compiler
