#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "protocol/bundle.capnp.h"

namespace kiln {

// The straight-line integer programs of a bundle.
class Expressions {
 public:
  Expressions() = default;
  // Throws an invalid-input error if a line reads a later one.
  explicit Expressions(capnp::List<schema::Expression>::Reader lines);

  // Gives the value of every line. Throws an invalid-input error if one overflows.
  void Evaluate(std::span<const int64_t> symbols, std::vector<int64_t>& values) const;

 private:
  struct Line {
    schema::Expression::Op op;
    int64_t value;
    uint32_t left;
    uint32_t right;
  };
  std::vector<Line> lines_;
};

}  // namespace kiln
