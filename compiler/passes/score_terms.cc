#include "compiler/passes/score_terms.h"

#include <utility>

namespace kiln::compiler {
namespace {

constexpr int kDeepestScoreTerm = 12;
constexpr size_t kMostScoreTerms = 64;

// Returns whether the node is a map that is cheap enough to be computed again for every head.
bool IsScoreMap(const Node& node) {
  const auto is_double = [](Value value) { return value.element() == ElementType::kFloat64; };
  if (!IsMap(node.op) || node.op == Op::kBitCast || node.type().element == ElementType::kFloat64 ||
      std::ranges::any_of(node.operands, is_double))
    return false;
  if (node.op == Op::kDiv) return IsFloat(node.type().element);
  return node.op == Op::kTanh || !((node.op >= Op::kSqrt && node.op <= Op::kAtanh) ||
                                   node.op == Op::kRem || node.op == Op::kPow);
}

// Inside a score function, 16-bit floats are float32s.
ElementType InRegisters(ElementType type) { return IsHalf(type) ? ElementType::kFloat32 : type; }

}  // namespace

ScoreFrame::ScoreFrame(Exprs extents)
    : shape(std::move(extents)),
      ranges("i", shape),
      index(BroadcastIndex(shape, Variables("i", shape.size()))) {}

bool ScoreFrame::UsesQuery(const Access& access) const {
  return shape.end()[-2] == 1 || access.Uses(query());
}

Value ScoreFrame::View(Builder& b, const Access& access) const {
  Exprs least = shape;
  for (size_t d = 0; d < least.size(); ++d) {
    if (!access.Uses(Cat("i", d))) least[d] = 1;
  }
  return b.Remap(access.value, least, access.index);
}

ScoreTerms::ScoreTerms(const ScoreFrame& frame, const Access& scores) : frame_(frame) {
  Add(scores, 0);
}

size_t ScoreTerms::Add(Access at, int depth) {
  std::vector<const Node*> nodes = {at.value.node};
  while (IsView(at.value.op()))
    nodes.push_back((at = at.OfSourceByStrides(frame_.ranges)).value.node);
  Term term = Analyse(at, depth);
  if (term.has_product) path_.insert(nodes.begin(), nodes.end());
  terms_.push_back(std::move(term));
  return terms_.size() - 1;
}

bool ScoreTerms::IsProduct(const Access& at) const {
  if (at.value.op() != Op::kMatMul) return false;
  if (product_) return at.value == product_->value && at.index == product_->index;
  // The key must choose only the column, and the query only the row.
  Access of_query = at;
  Access of_key = at;
  of_query.index.back() = of_key.index.end()[-2] = 0;
  return !frame_.UsesKey(of_query) && !of_key.Uses(frame_.query());
}

ScoreTerms::Term ScoreTerms::Analyse(const Access& at, int depth) {
  Term term{.at = at, .uses_query = frame_.UsesQuery(at), .uses_key = frame_.UsesKey(at)};
  if (!term.uses_query || !term.uses_key) return term;
  if (IsProduct(at)) {
    product_ = at;
    term.has_product = true;
    return term;
  }
  const Node& node = *at.value.node;
  if (node.op == Op::kIota) return OfIota(at);
  if (!IsScoreMap(node) || depth >= kDeepestScoreTerm || terms_.size() >= kMostScoreTerms)
    return term;
  term = {.at = at, .op = node.op};
  for (int i = 0; i < std::ssize(node.operands); ++i) {
    const Term& operand = terms_[term.operands.emplace_back(Add(at.OfOperand(i), depth + 1))];
    term.has_product |= operand.has_product;
    term.uses_query |= operand.uses_query;
    term.uses_key |= operand.uses_key;
  }
  if (term.has_product) is_smooth_ &= IsSmooth(term);
  // A rounding may turn a large mask into an infinity, so it is left to the graph.
  if (!term.has_product && node.attributes.contains("rounds")) term.operands.clear();
  return term;
}

// An iota such as that of a triangular mask is the sum of one over the keys and one over the rest.
ScoreTerms::Term ScoreTerms::OfIota(const Access& at) {
  const Expr value = Substitute(at.value.node->expr("value"), Bind("i", at.index));
  const Expr of_key =
      TermsWhere(value, [&](const Expr& each) { return frame_.UsesKey({{}, {each}}); });
  Term sum{.at = at, .op = Op::kAdd, .uses_query = true, .uses_key = true};
  for (const Expr& part : {of_key, value - of_key}) {
    const Access reads{at.value, {part}};
    sum.operands.push_back(terms_.size());
    terms_.push_back({.at = reads,
                      .iota = part,
                      .uses_query = frame_.UsesQuery(reads),
                      .uses_key = frame_.UsesKey(reads)});
  }
  return sum;
}

bool ScoreTerms::IsSmooth(const Term& term) const {
  const auto has_product = [&](size_t operand) {
    return terms_[term.operands[operand]].has_product;
  };
  switch (term.op) {
    case Op::kMul:
      return !has_product(0) || !has_product(1);
    case Op::kDiv:
      return !has_product(1);
    case Op::kAdd:
    case Op::kSub:
    case Op::kNeg:
    case Op::kMin:
    case Op::kMax:
    case Op::kTanh:
    case Op::kCopy:
    case Op::kCast:
    case Op::kSelect:
      return IsFloat(term.at.value.element());
    default:
      return false;
  }
}

// Builds each term either in the score function or in the graph around it.
class FunctionBuilder {
 public:
  FunctionBuilder(const ScoreTerms& terms, Builder& outer, Values& operands)
      : terms_(terms), outer_(outer), operands_(operands) {}

  Graph Run(const Values& factors) {
    product_ = inner_.Input({ElementType::kFloat32});
    Value scale;
    for (const Value factor : factors) {
      const Value each = InputFor(outer_.Reshape(factor, Exprs(terms_.frame_.shape.size(), 1)));
      scale = scale ? inner_.Mul(scale, each) : each;
    }
    if (scale) product_ = inner_.Mul(product_, scale);
    function_.outputs = {Inside(terms_.terms_.back())};
    return std::move(function_);
  }

 private:
  using Term = ScoreTerms::Term;

  Value InputFor(Value operand) {
    if (const Value source = BehindViews(operand);
        source.op() == Op::kConstant && source.type().elements() == 1) {
      return inner_.Constant(
          Tensor::Scalar(InRegisters(source.element()), source.node->tensor("value").data[0]));
    }
    operands_.push_back(operand);
    return inner_.Input({InRegisters(operand.element())});
  }

  Value Inside(const Term& term) {
    if (term.has_product && term.operands.empty()) return product_;
    if (term.operands.empty() || !(term.has_product || (term.uses_query && term.uses_key)))
      return InputFor(Outside(term));
    Values operands;
    for (const size_t operand : term.operands) operands.push_back(Inside(terms_.terms_[operand]));
    if (term.op == Op::kCopy) return operands[0];
    return term.op == Op::kCast ? inner_.Cast(operands[0], InRegisters(term.at.value.element()))
                                : inner_.Map(term.op, operands);
  }

  // The result has extent 1 along the axes that the term does not depend on, even where the model
  // has expanded it.
  Value Outside(const Term& term) {
    const ScoreFrame& frame = terms_.frame_;
    if (term.iota)
      return frame.View(outer_, {outer_.Iota(frame.shape, *term.iota), IndexFor(term)});
    if (term.operands.empty()) {
      Access at = term.at;
      Substitution unused;
      if (!term.uses_query) unused[frame.query()] = 0;
      if (!term.uses_key) unused[frame.key()] = 0;
      at.index = Substitute(at.index, unused);
      return frame.View(outer_, at);
    }
    Values operands;
    for (const size_t operand : term.operands) operands.push_back(Outside(terms_.terms_[operand]));
    return term.op == Op::kCast ? outer_.Cast(operands[0], term.at.value.element())
                                : outer_.Map(term.op, operands);
  }

  // Returns the frame's index, with 0 along the axes that an iota does not depend on.
  Exprs IndexFor(const Term& term) const {
    Exprs index = terms_.frame_.index;
    for (size_t d = 0; d < index.size(); ++d) {
      if (!term.at.Uses(Cat("i", d))) index[d] = 0;
    }
    return index;
  }

  const ScoreTerms& terms_;
  Builder& outer_;
  Values& operands_;
  Graph function_;
  Builder inner_{function_};
  Value product_;
};

Graph ScoreTerms::BuildFunction(Builder& b, const Values& factors, Values& operands) const {
  return FunctionBuilder(*this, b, operands).Run(factors);
}

}  // namespace kiln::compiler
