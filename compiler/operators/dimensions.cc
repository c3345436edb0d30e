#include "compiler/operators/dimensions.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <functional>
#include <map>

#include "compiler/ir/ranges.h"

namespace kiln::compiler {
namespace {

constexpr size_t kLongestDimension = 120;
constexpr int64_t kSizesTried = 64;
constexpr size_t kLongestName = 40;
// Two dimensions count as meant to be equal if they are when every symbol has this value.
constexpr int64_t kTypicalSize = 48;

Expr Simplified(const Expr& expr) { return Ranges().Simplify(expr); }
Expr Magnitude(const Expr& x) { return Simplified(Max(x, 0 - x)); }

// Returns whether `x` may be 1 while `y` is not. A wrong "no" is safe: it can make a run-time check
// reject valid inputs, but cannot give a wrong result.
bool MayBeOneAlone(const Expr& x, const Expr& y) {
  if (ProveAtMost(2, x) || x == 0) return false;
  std::set<std::string> symbols;
  x.CollectVariables(symbols);
  y.CollectVariables(symbols);
  if (symbols.size() > 1 || y.is_constant()) return true;
  for (int64_t size = 0; size <= kSizesTried; ++size) {
    const Substitution value = {{*symbols.begin(), size}};
    if (Substitute(x, value) == 1 && Substitute(y, value) != 1) return true;
  }
  return false;
}

// Ranks the atoms that an equality could eliminate. Compound atoms rank highest, and then the most
// recent symbols.
size_t RankOf(const Expr::Atom& atom) {
  return atom.kind == Expr::Kind::kVariable ? SymbolNumber(atom.text) + 1 : SIZE_MAX;
}

}  // namespace

Expr IsLess(const Expr& a, const Expr& b) { return Simplified(Min(Max(b - a, 0), 1)); }
Expr IsEqual(const Expr& a, const Expr& b) { return 1 - IsLess(a, b) - IsLess(b, a); }

Expr Dimensions::NewSymbol(const std::string& name) {
  table_->names.push_back(name);
  return Symbol(symbol_count() - 1);
}

Expr Dimensions::Seed() {
  if (!table_->seed) table_->seed = NewSymbol("the random seed");
  return *table_->seed;
}

std::string Dimensions::WithNames(const std::string& text) const {
  std::string named;
  bool quoted = false;  // A name in quotes is the model's own.
  for (const char *next = text.data(), *end = next + text.size(); next != end;) {
    size_t number = 0;
    const std::from_chars_result read = std::from_chars(next + 1, end, number);
    quoted ^= *next == '"';
    if (*next == '$' && !quoted && read.ec == std::errc() && number < symbol_count()) {
      named += table_->names[number];
      next = read.ptr;
    } else {
      named += *next++;
    }
  }
  return named;
}

std::string Dimensions::Show(const Expr& expr) const { return WithNames(expr.ToString()); }

std::optional<bool> Dimensions::Decided(const Expr& condition) const {
  const Expr normal = Normal(condition);
  if (ProveAtMost(1, normal)) return true;
  if (ProveAtMost(normal, 0)) return false;
  for (const auto& [known, holds] : assumed_) {
    if (Normal(known) == normal) return holds;
  }
  return std::nullopt;
}

std::string Dimensions::Show(const Exprs& shape) const {
  std::vector<std::string> dimensions;
  for (const Expr& dimension : shape) dimensions.push_back(Show(dimension));
  return "[" + Join(dimensions) + "]";
}

Expr Dimensions::Normal(const Expr& expr) const {
  if (expr.is_constant()) return expr;
  const std::function<Expr(const Expr&)> replace = [&](const Expr& factor) {
    const Expr::Atom& atom = *factor.atom();
    if (const auto found = equal_.find(atom.text); found != equal_.end()) return found->second;
    return atom.kind == Expr::Kind::kVariable
               ? factor
               : Combine(atom.kind, MapAtoms(atom.left, replace), MapAtoms(atom.right, replace));
  };
  return Simplified(MapAtoms(expr, replace));
}

Expr Dimensions::Define(Builder& b, const Expr& value) {
  const std::string text = Show(value);
  const Expr symbol = NewSymbol(text.size() <= kLongestName ? "(" + text + ")" : SizeName(b));
  b.Append({.op = Op::kDefine, .attributes = {{"symbol", symbol}, {"value", value}}});
  return symbol;
}

Expr Dimensions::Short(Builder& b, const Expr& expr) {
  Expr normal = Normal(expr);
  if (normal.ToString().size() <= kLongestDimension) return normal;
  const auto [entry, is_new] = equal_.try_emplace(normal.ToString());
  if (is_new) entry->second = Define(b, Max(normal, 0));
  return entry->second;
}

void Dimensions::RequireAtMost(Builder& b, const Expr& low, const Expr& high,
                               const std::string& message) {
  const Expr slack = Normal(high - low);
  if (ProveAtMost(0, slack)) return;
  Require(!ProveAtMost(slack, -1), message);
  if (!required_.insert(slack.ToString()).second) return;
  b.Append({.op = Op::kRequire,
            .attributes = {{"value", slack},
                           {"message", Cat("node ", b.origin(), ": ", WithNames(message))}}});
}

void Dimensions::BindNamesakes(Builder& b, const Expr& x, const Expr& y, bool equal) {
  if (table_->namesakes.empty()) return;
  std::map<std::string, std::array<Exprs, 2>> by_name;
  Substitution typical;
  for (const int side : {0, 1}) {
    std::set<std::string> symbols;
    Normal(side == 0 ? x : y).CollectVariables(symbols);
    for (const std::string& symbol : symbols) {
      typical[symbol] = kTypicalSize;
      if (const auto first = table_->namesakes.find(symbol); first != table_->namesakes.end())
        by_name[first->second.ToString()][side].push_back(Expr::Variable(symbol));
    }
  }
  for (const auto& [first, sides] : by_name) {
    if (sides[0].size() != 1 || sides[1].size() != 1 || sides[0] == sides[1]) continue;
    if (equal && Substitute(Normal(x - y), typical) != 0) return;
    if (table_->loose.contains(sides[0][0].ToString()) ||
        table_->loose.contains(sides[1][0].ToString()))
      throw NamesMustBind();
    Equate(b, sides[0][0], sides[1][0],
           Cat("the inputs give the dimension '", Show(sides[0][0]),
               "' two sizes, which must be equal here"));
  }
}

void Dimensions::RequireEqual(Builder& b, const Expr& x, const Expr& y,
                              const std::string& message) {
  if (x == y) return;
  BindNamesakes(b, x, y);
  Equate(b, x, y, message);
}

void Dimensions::Equate(Builder& b, const Expr& x, const Expr& y, const std::string& message) {
  const Expr difference = Normal(x - y);
  RequireAtMost(b, x, y, message);
  RequireAtMost(b, y, x, message);
  Expr solved;
  Expr value;
  for (const Expr::Term& term : difference.terms()) {
    const Expr atom(Expr::Term{1, term.factors});
    const Expr rest = atom - difference * term.coefficient;
    if (term.factors.size() > 1 || std::abs(term.coefficient) != 1 || !ProveAtMost(0, rest) ||
        rest.Uses(atom.ToString()))
      continue;
    if (solved == 0 || RankOf(*atom.atom()) > RankOf(*solved.atom())) {
      solved = atom;
      value = rest;
    }
  }
  if (solved == 0) return;
  equal_[solved.ToString()] = value;
  for (auto& [text, known] : equal_) known = Normal(known);
}

Expr Dimensions::Broadcast(Builder& b, const Expr& x, const Expr& y, const std::string& message) {
  if (x == y || y == 1) return x;
  if (x == 1) return y;
  if (table_->names_bind || Normal(x).variable() == nullptr || Normal(y).variable() == nullptr)
    BindNamesakes(b, x, y);
  Expr first = Normal(x);
  Expr second = Normal(y);
  if (first == second || second == 1) return first;
  if (first == 1) return second;
  const bool first_gives = MayBeOneAlone(first, second);
  const bool second_gives = MayBeOneAlone(second, first);
  if (!first_gives && !second_gives) {
    RequireEqual(b, first, second, message);
    return Normal(first);
  }
  Expr distance = Magnitude(first - second);
  if (first_gives) distance = Min(distance, Magnitude(first - 1));
  if (second_gives) distance = Min(distance, Magnitude(second - 1));
  RequireAtMost(b, distance, 0, message);
  if (first_gives != second_gives) return first_gives ? second : first;
  // The result is remembered, so that broadcasting either operand against it later needs no further
  // check and gives the same symbol.
  const auto key = [](const Expr& one, const Expr& other) {
    return Cat("broadcast ", std::min(one.ToString(), other.ToString()), " ",
               std::max(one.ToString(), other.ToString()));
  };
  if (const auto found = equal_.find(key(first, second)); found != equal_.end())
    return found->second;
  const Expr size = Define(b, Choose(IsEqual(first, 1), second, first));
  if (ByName(first) == ByName(second)) {
    table_->names.back() = Show(first);
    table_->namesakes[size.ToString()] = ByName(first);
    if (!table_->names_bind) table_->loose.insert(size.ToString());
  }
  return equal_[key(first, second)] = equal_[key(first, size)] = equal_[key(second, size)] = size;
}

Expr Dimensions::Read(Builder& b, Value tensor, int64_t position, bool may_be_negative) {
  const auto part = [&](int64_t sign) {
    const Expr symbol = NewSymbol(SizeName(b));
    b.Append(
        {.op = Op::kRead,
         .operands = {tensor},
         .attributes = {{"symbol", symbol}, {"position", Expr(position)}, {"sign", Expr(sign)}}});
    return symbol;
  };
  const Expr positive = part(1);
  return may_be_negative ? positive - part(-1) : positive;
}

}  // namespace kiln::compiler
