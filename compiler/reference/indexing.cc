#include "compiler/reference/indexing.h"

namespace kiln::compiler {

std::optional<int64_t> PositionOf(const Index& shape, const Index& index) {
  int64_t position = 0;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (index[d] < 0 || index[d] >= shape[d]) return std::nullopt;
    position = position * shape[d] + index[d];
  }
  return position;
}

int64_t BroadcastPosition(const Index& shape, std::span<const int64_t> index) {
  int64_t position = 0;
  index = index.last(shape.size());
  for (size_t d = 0; d < shape.size(); ++d)
    position = position * shape[d] + (shape[d] == 1 ? 0 : index[d]);
  return position;
}

IndexFunction::IndexFunction(const Expr& expr) : constant_(expr.constant()) {
  for (const Expr::Term& term : expr.terms()) {
    std::vector<Factor>& factors = terms_.emplace_back(term.coefficient).factors;
    for (const auto& atom : term.factors) {
      if (atom->kind == Expr::Kind::kVariable) {
        factors.push_back({atom->kind, atom->text[0] == 'i', std::stoul(atom->text.substr(1)), {}});
      } else {
        factors.push_back(
            {atom->kind, false, 0, {IndexFunction(atom->left), IndexFunction(atom->right)}});
      }
    }
  }
}

int64_t IndexFunction::operator()(const Index& outer, const Index& inner) const {
  int64_t sum = constant_;
  for (const Term& term : terms_) {
    int64_t product = term.coefficient;
    for (const Factor& factor : term.factors) {
      if (factor.kind == Expr::Kind::kVariable) {
        product *= (factor.is_outer ? outer : inner).at(factor.slot);
      } else {
        product *= CombineConstants(factor.kind, factor.operands[0](outer, inner),
                                    factor.operands[1](outer, inner));
      }
    }
    sum += product;
  }
  return sum;
}

}  // namespace kiln::compiler
