#pragma once

#include <cstdint>
#include <vector>

#include "compiler/ir/model.h"

namespace kiln {

// A seeded model on awkward shapes. Its data are small whole numbers, so most values are exact, and
// operations that jump (comparisons, sorts) are applied only to those.
struct RandomGraph {
  Model model;
  std::vector<Tensor> weights;
  std::vector<std::vector<Tensor>>
      runs;                        // Inputs, with other sizes of the open dimensions in each.
  std::vector<double> tolerances;  // For each output: what rounding can explain.
};

RandomGraph MakeRandomGraph(uint64_t seed, bool open_dimensions);

}  // namespace kiln
