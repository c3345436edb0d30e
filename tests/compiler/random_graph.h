#pragma once

#include <cstdint>
#include <vector>

#include "compiler/ir/model.h"

namespace kiln::tests {

// A random model with awkward shapes, generated from a seed. Its data are small integers, so most
// values are exact. Discontinuous operations, such as comparisons and sorts, are applied only to
// exact values.
struct RandomGraph {
  compiler::Model model;
  std::vector<compiler::Tensor> weights;
  std::vector<std::vector<compiler::Tensor>>
      runs;                        // Each run's inputs, with its own sizes for open dimensions.
  std::vector<double> tolerances;  // For each output, the error that rounding can explain.
};

RandomGraph MakeRandomGraph(uint64_t seed, bool open_dimensions);

}  // namespace kiln::tests
