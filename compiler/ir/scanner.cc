#include "compiler/ir/scanner.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <iomanip>

namespace kiln::compiler {
namespace {

bool IsNameCharacter(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.' || c == '$';
}

bool IsNumberCharacter(char c) { return IsNameCharacter(c) || c == '-' || c == '+'; }
bool IsDigit(char c) { return c >= '0' && c <= '9'; }

}  // namespace

bool Scanner::AtEnd() {
  while (position_ < text_.size()) {
    if (text_.substr(position_).starts_with("//")) {
      position_ = std::min(text_.find('\n', position_), text_.size());
    } else if (std::isspace(static_cast<unsigned char>(text_[position_])) != 0) {
      ++position_;
    } else {
      return false;
    }
  }
  return true;
}

char Scanner::Peek() { return AtEnd() ? '\0' : text_[position_]; }

bool Scanner::Accept(std::string_view token) {
  if (AtEnd() || !text_.substr(position_).starts_with(token)) return false;
  const size_t end = position_ + token.size();
  if (IsNameCharacter(token.back()) && end < text_.size() && IsNameCharacter(text_[end]))
    return false;
  position_ = end;
  return true;
}

void Scanner::Expect(std::string_view token) {
  if (!Accept(token)) throw Fail(Cat("expected '", token, "'"));
}

void Scanner::ExpectEnd() {
  if (!AtEnd()) throw Fail("expected the end of the text");
}

std::string_view Scanner::Take(bool (*belongs)(char), const char* what) {
  if (!belongs(Peek())) throw Fail(Cat("expected ", what));
  const size_t start = position_;
  while (position_ < text_.size() && belongs(text_[position_])) ++position_;
  return text_.substr(start, position_ - start);
}

std::string Scanner::Name() { return std::string(Take(IsNameCharacter, "a name")); }
std::string_view Scanner::Number() { return Take(IsNumberCharacter, "a number"); }

std::string Scanner::Quoted() {
  Expect("\"");
  std::string text;
  for (; position_ < text_.size() && text_[position_] != '"'; ++position_) {
    if (text_[position_] == '\\' && position_ + 1 < text_.size()) ++position_;
    text += text_[position_];
  }
  Expect("\"");
  return text;
}

int64_t Scanner::Integer() {
  std::string text = Accept("-") ? "-" : "";
  text += Take(IsDigit, "an integer");
  int64_t value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) {
    throw Fail(text + " does not fit in 64 bits");
  }
  return value;
}

ElementType Scanner::Type() {
  for (const ElementInfo& info : kElementTypes) {
    if (Accept(info.name)) return info.type;
  }
  throw Fail("expected an element type");
}

Expr Scanner::Factor() {
  return Nested([&]() -> Expr {
    const char next = Peek();
    const bool negative =
        next == '-' && position_ + 1 < text_.size() && IsDigit(text_[position_ + 1]);
    if (IsDigit(next) || negative) return Integer();
    if (Accept("-")) return Factor() * -1;
    if (Accept("(")) {
      Expr inner = Expression();
      Expect(")");
      return inner;
    }
    const std::string name = Name();
    if (name != "min" && name != "max") return Expr::Variable(name);
    Expect("(");
    const Expr a = Expression();
    Expect(",");
    const Expr b = Expression();
    Expect(")");
    return name == "min" ? Min(a, b) : Max(a, b);
  });
}

Expr Scanner::Term() {
  Expr term = Factor();
  for (;;) {
    if (Accept("*")) {
      term = term * Factor();
    } else if (Accept("/")) {
      term = FloorDiv(term, Factor());
    } else if (Accept("% ")) {  // Without the space, `%` starts the name of a value.
      term = Mod(term, Factor());
    } else {
      return term;
    }
  }
}

Expr Scanner::Expression() {
  Expr sum = Term();
  for (;;) {
    if (Accept("+")) {
      sum = sum + Term();
    } else if (Accept("-")) {
      sum = sum - Term();
    } else {
      return sum;
    }
  }
}

Exprs Scanner::Expressions() {
  Exprs exprs;
  Expect("[");
  List("]", [&] { exprs.push_back(Expression()); });
  return exprs;
}

Error Scanner::Fail(const std::string& message) const {
  return InvalidInput("line ", 1 + std::ranges::count(text_.substr(0, position_), '\n'), ": ",
                      message);
}

std::string Quote(const std::string& text) { return Cat(std::quoted(text)); }

}  // namespace kiln::compiler
