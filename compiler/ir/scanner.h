#pragma once

#include <string>
#include <string_view>

#include "compiler/ir/expr.h"
#include "protocol/element_type.h"
#include "protocol/error.h"

namespace kiln {

// The tokens and expressions that the text forms of both IRs and of schedules share. White space
// and `//` comments are skipped. Errors are invalid-input errors that give the line.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  bool AtEnd();
  char Peek();
  // Consumes `token` if it comes next, as a whole word if it is one.
  bool Accept(std::string_view token);
  void Expect(std::string_view token);
  void ExpectEnd();

  std::string Name();
  std::string Quoted();
  // Any run of the characters that integers and floats are written with.
  std::string_view Number();
  int64_t Integer();
  ElementType Type();
  Expr Expression();
  Exprs Expressions();  // In square brackets.

  // Reads comma-separated items up to and including `close`.
  template <typename ReadItem>
  void List(std::string_view close, const ReadItem& read_item) {
    if (Accept(close)) return;
    do {
      read_item();
    } while (Accept(","));
    Expect(close);
  }

  // The enumerator whose position in `names` has the name that comes next.
  template <typename Enum, typename Names>
  Enum OneOf(const Names& names) {
    for (size_t i = 0; i < names.size(); ++i) {
      if (Accept(names[i])) return static_cast<Enum>(i);
    }
    throw Fail("expected one of " + Join(names));
  }

  // Runs `read` one level deeper. Refuses text nested deeply enough to exhaust the stack.
  template <typename Read>
  auto Nested(const Read& read) {
    if (++depth_ > kMaxDepth) throw Fail("nested too deeply");
    auto result = read();
    --depth_;
    return result;
  }

  Error Fail(const std::string& message) const;

 private:
  static constexpr int kMaxDepth = 500;

  std::string_view Take(bool (*belongs)(char), const char* what);
  Expr Factor();
  Expr Term();

  std::string_view text_;
  size_t position_ = 0;
  int depth_ = 0;
};

// The form that Scanner::Quoted reads.
std::string Quote(const std::string& text);

}  // namespace kiln
