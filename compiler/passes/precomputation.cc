#include "compiler/passes/precomputation.h"

#include <bit>
#include <cstring>

#include "compiler/ir/weight_transforms.h"
#include "compiler/passes/rewrite.h"
#include "compiler/reference/evaluate.h"

namespace kiln::compiler {
namespace {

using enum ElementType;

bool IsCastOfWeight(const Node& node, ElementType from, ElementType to) {
  return node.op == Op::kCast && node.operands[0].op() == Op::kWeight &&
         node.operands[0].element() == from && node.type().element == to;
}

bool IsRounding(const Node& node) { return IsCastOfWeight(node, kFloat32, kBFloat16); }

bool IsSumOfBytes(const Node& node) {
  if (node.op != Op::kReduce || node.combiner() != Op::kAdd) return false;
  const Node& cast = *node.operands[0].node;
  if (!IsCastOfWeight(cast, kInt8, kInt32) && !IsCastOfWeight(cast, kUint8, kInt32)) return false;
  const Axes axes = node.integers("axes");
  return !axes.empty() &&
         Product(std::span(node.type().shape).subspan(axes[0], axes.back() - axes[0])) == 1;
}

int64_t IndexOf(Value weight) { return weight.node->expr("index").value(); }

void Round(std::string_view floats, std::string& out) {
  out.resize(floats.size() / 2);
  const char* from = floats.data();
  char* to = out.data();
  for (size_t i = 0; i < floats.size() / 4; ++i) {
    uint32_t bits = 0;
    std::memcpy(&bits, from + 4 * i, 4);
    const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
    const uint16_t half = is_nan ? 0x7FC0 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
    std::memcpy(to + 2 * i, &half, 2);
  }
}

template <typename Byte>
Tensor Sums(const Node& node, std::string_view bytes) {
  const std::vector<int64_t> shape = ValuesOf(node.type().shape);
  const int64_t inner = CountElements({shape.begin() + node.integers("axes")[0], shape.end()});
  Tensor sums = Tensor::Zeros(kInt32, shape);
  const int64_t depth = sums.data.empty() ? 0 : std::ssize(bytes) / std::ssize(sums.data);
  const char* next = bytes.data();
  for (size_t start = 0; start < sums.data.size(); start += inner) {
    Element* row = &sums.data[start];
    for (int64_t k = 0; k < depth; ++k, next += inner) {
      for (int64_t i = 0; i < inner; ++i) row[i].integer += std::bit_cast<Byte>(next[i]);
    }
  }
  for (Element& sum : sums.data) sum = FromInteger(kInt32, sum.integer);
  return sums;
}

}  // namespace

bool IsStreamed(const Node& node) { return IsRounding(node) || IsSumOfBytes(node); }

std::set<int64_t> WeightsBehind(Value value) {
  std::set<int64_t> weights;
  std::set<Value> seen = {value};
  for (Values rest = {value}; !rest.empty();) {
    const Value next = rest.back();
    rest.pop_back();
    if (next.op() == Op::kWeight) weights.insert(IndexOf(next));
    for (const Value operand : next.node->operands) {
      if (seen.insert(operand).second) rest.push_back(operand);
    }
  }
  return weights;
}

Precomputation::Precomputation(Graph graph, Weights weights, const std::function<void()>& check_in)
    : weights_(std::move(weights)) {
  PassListener quiet;
  RemoveDeadCode(graph, quiet);
  RewriteOnce(graph, quiet, [&](Node& node, Builder& b) {
    if (!IsSumOfBytes(node)) return Value();
    check_in();
    const Value weight = node.operands[0].operand(0);
    const std::string_view bytes = weights_(IndexOf(weight));
    return b.Constant(weight.element() == kInt8 ? Sums<int8_t>(node, bytes)
                                                : Sums<uint8_t>(node, bytes));
  });
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const Node& node = *graph.outputs[i].node;
    if (!IsRounding(node) && !IsWeightTransform(node.op)) continue;
    Builder b(conversions_);
    on_demand_[i] = b.Copy(node, {b.Copy(*node.operands[0].node, {})}).node;
    graph.outputs[i] = Builder(graph).Scalar(graph.outputs[i], 0);
  }
  RemoveDeadCode(graph, quiet);

  std::map<int64_t, TensorType> types;
  for (Node* weight : NodesOf(graph, Op::kWeight))
    types[IndexOf(weight->result())] = weight->type();
  const auto tensor = [&](int64_t index) {
    const TensorType& type = types.at(index);
    return Tensor::FromBytes(type.element, ValuesOf(type.shape), weights_(index));
  };
  for (const Tensor& result :
       Evaluate(graph, {}, {tensor, [&](const Node&, std::span<const Tensor>) { check_in(); }}))
    results_.push_back(result.Bytes());
}

std::string_view Precomputation::Result(size_t index) {
  const auto found = on_demand_.find(index);
  if (found == on_demand_.end()) return results_.at(index);
  const Node& node = *found->second;
  const std::string_view weight = weights_(IndexOf(node.operands[0]));
  IsRounding(node) ? Round(weight, converted_) : TransformWeight(node, weight, converted_);
  return converted_;
}

}  // namespace kiln::compiler
