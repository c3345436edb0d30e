#pragma once

#include <string>
#include <string_view>

#include "base/element_type.h"
#include "base/error.h"
#include "compiler/ir/expr.h"

namespace kiln::compiler {

// Reads the tokens and expressions that are common to the text forms of both IRs and of schedules.
// White space and `//` comments are skipped. A syntax error is thrown as an invalid-input error
// that gives the line. The text must outlive the scanner.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  bool AtEnd();
  // Returns the next character without consuming it, or '\0' at the end of the text.
  char Peek();
  // Consumes `token` if it comes next, and returns whether it did. A token that ends in a name
  // character does not match the start of a longer name.
  bool Accept(std::string_view token);
  void Expect(std::string_view token);
  void ExpectEnd();

  std::string Name();
  std::string Quoted();
  // Reads a run of the characters that integers and floats are written with, without parsing it.
  std::string_view Number();
  int64_t Integer();
  ElementType Type();
  Expr Expression();
  Exprs Expressions();  // Reads a comma-separated list in square brackets.

  // Reads comma-separated items up to and including `close`.
  template <typename ReadItem>
  void List(std::string_view close, const ReadItem& read_item) {
    if (Accept(close)) return;
    do {
      read_item();
    } while (Accept(","));
    Expect(close);
  }

  // Reads one of `names`, and returns the enumerator whose value is that name's position.
  template <typename Enum, typename Names>
  Enum OneOf(const Names& names) {
    for (size_t i = 0; i < names.size(); ++i) {
      if (Accept(names[i])) return static_cast<Enum>(i);
    }
    throw Fail("expected one of " + Join(names));
  }

  // Runs `read` one nesting level deeper. Throws if the text is nested so deeply that it might
  // exhaust the stack.
  template <typename Read>
  auto Nested(const Read& read) {
    if (++depth_ > kMaxDepth) throw Fail("nested too deeply");
    auto result = read();
    --depth_;
    return result;
  }

  // Returns an error at the current line, for the caller to throw.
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

// Returns `text` in quotes and with escapes, in the form that Scanner::Quoted reads.
std::string Quote(const std::string& text);

}  // namespace kiln::compiler
