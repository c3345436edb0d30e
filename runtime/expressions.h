#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "protocol/bundle/bundle.capnp.h"

namespace kiln::runtime {

// Evaluates one of a bundle's straight-line integer programs, which compute sizes from symbols.
class Expressions {
 public:
  Expressions() = default;
  // Throws an invalid-input error if a line reads a later one.
  explicit Expressions(capnp::List<schema::Expression>::Reader lines);

  // Sets `values` to the value of every line. Throws an invalid-input error if a line overflows or
  // reads an unknown symbol.
  void Evaluate(std::span<const int64_t> symbols, std::vector<int64_t>& values) const;

  // Returns the lines whose values depend on the symbol, in order.
  std::vector<uint32_t> LinesUsing(uint32_t symbol) const;
  // Like Evaluate, but computes only the given lines again.
  void Update(std::span<const uint32_t> lines, std::span<const int64_t> symbols,
              std::vector<int64_t>& values) const;

 private:
  struct Line {
    schema::Expression::Op op;
    int64_t value;
    uint32_t left;
    uint32_t right;
  };
  static int64_t ValueOf(const Line& line, std::span<const int64_t> symbols,
                         const std::vector<int64_t>& values);

  std::vector<Line> lines_;
};

}  // namespace kiln::runtime
