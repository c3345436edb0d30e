// Einsum, as a chain of contractions from left to right.

#include <algorithm>
#include <cctype>
#include <map>
#include <ranges>
#include <utility>

#include "compiler/operators/op_table.h"

namespace kiln::compiler {
namespace {

// One label for each axis. A letter's label is its character code. The axes that an ellipsis covers
// are labelled -1, -2 and so on, from the right.
using Labels = std::vector<int>;

struct Term {
  Value value;
  Labels labels;
};

Labels ParseLabels(std::string_view text, int64_t under_ellipsis) {
  Labels labels;
  for (bool seen = false; !text.empty();) {
    if (text.starts_with("...") && !std::exchange(seen, true)) {
      for (int64_t k = under_ellipsis; k > 0; --k) labels.push_back(static_cast<int>(-k));
      text.remove_prefix(3);
    } else {
      Require(std::isalpha(static_cast<unsigned char>(text[0])) != 0, "the equation has a stray '",
              text[0], "'");
      labels.push_back(text[0]);
      text.remove_prefix(1);
    }
  }
  return labels;
}

class Einsum {
 public:
  explicit Einsum(OnnxNode& n) : n_(n) {
    std::string equation = n.String("equation", "");
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    const std::string left = equation.substr(0, arrow);
    Require(std::ranges::count(left, ',') + 1 == n.input_count(),
            "the equation must have one term for each input");
    for (size_t start = 0; const Value x : n.inputs()) {
      const std::string text = left.substr(start, left.find(',', start) - start);
      start += text.size() + 1;
      terms_.push_back({x, ParseLabels(text, x.rank() - std::ssize(ParseLabels(text, 0)))});
      Require(terms_.back().labels.size() == x.rank(), "the term '", text,
              "' does not fit a tensor of shape ", n.Show(x));
    }
    FindSizes();
    if (arrow != std::string::npos)
      output_ =
          ParseLabels(equation.substr(arrow + 2), sizes_.empty() ? 0 : -sizes_.begin()->first);
    for (const auto& [label, size] : sizes_) {
      if (arrow == std::string::npos && (label < 0 || Uses(label, 0) == 1))
        output_.push_back(label);
    }
    for (const int label : output_)
      Require(sizes_.contains(label) && std::ranges::count(output_, label) == 1,
              "the equation's output has an unknown or repeated letter");
  }

  Value Run() {
    if (terms_.size() == 1) terms_.push_back({n_.Scalar(terms_[0].value, 1), {}});
    Term result = terms_[0];
    for (size_t next = 1; next < terms_.size(); ++next)
      result = Contract(result, terms_[next], next + 1);
    return result.value;
  }

 private:
  void FindSizes() {
    for (const Term& term : terms_) {
      for (int d = 0; d < term.value.rank(); ++d) {
        Expr& size = sizes_.try_emplace(term.labels[d], 1).first->second;
        size = n_.BroadcastShape({size}, {term.value.shape()[d]})[0];
      }
    }
    for (Term& term : terms_) term.value = n_.Broadcast(term.value, ShapeOf(term.labels));
  }

  Exprs ShapeOf(const Labels& labels) const {
    Exprs shape;
    for (const int label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  int64_t Uses(int label, size_t first_term) const {
    int64_t uses = 0;
    for (const Term& term : std::span(terms_).subspan(first_term))
      uses += std::ranges::count(term.labels, label);
    return uses;
  }

  // Sums over the labels that neither the output nor the terms from `later` on have.
  Term Contract(const Term& a, const Term& b, size_t later) {
    Labels kept = later == terms_.size() ? output_ : Labels();
    Labels summed;
    for (const Term* term : {&a, &b}) {
      for (const int label : term->labels) {
        Labels& list = Uses(label, later) + std::ranges::count(output_, label) > 0 ? kept : summed;
        if (std::ranges::count(list, label) == 0) list.push_back(label);
      }
    }
    const auto index = [&](const Term& term) {
      Exprs at;
      for (const int label : term.labels) {
        const Labels& list = std::ranges::count(kept, label) > 0 ? kept : summed;
        at.push_back(Expr::Variable(
            Cat(&list == &kept ? "i" : "r", std::ranges::find(list, label) - list.begin())));
      }
      return at;
    };
    return {n_.Make(Op::kContract, {a.value, b.value}, {a.value.element(), ShapeOf(kept)},
                    {{"extents", ShapeOf(summed)}, {"left", index(a)}, {"right", index(b)}}),
            kept};
  }

  OnnxNode& n_;
  std::vector<Term> terms_;
  std::map<int, Expr> sizes_;
  Labels output_;
};

}  // namespace

std::vector<OpRow> EinsumOps() {
  return {{"Einsum", +[](OnnxNode& n) { return Einsum(n).Run(); }}};
}

}  // namespace kiln::compiler
