#pragma once

// Works out, from their values, how an exporter made a model's weights from its parameters.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "protocol/checkpoint/checkpoint.h"

namespace kiln::compiler {

// Returns a parameter by the name that the base checkpoint has for it.
using Parameters = std::function<const protocol::StoredTensor&(const std::string&)>;

// One way to make a run of a weight's elements.
struct Source {
  enum class Kind : uint8_t {
    kCopy,          // The elements of `tensor` from `start` on.
    kFoldedWeight,  // `tensor` with each output scaled as the batch norm `norm` scales it.
    kFoldedBias,    // What the batch norm makes of `tensor`, or of zeros if that is empty.
  };

  Kind kind = Kind::kCopy;
  std::string tensor;
  int64_t start = 0;
  std::string norm;  // The start of the names of its four tensors.
  float epsilon = 0;

  // Returns the names of the parameters that it reads.
  std::vector<std::string> Inputs() const;
  // Returns its first `count` elements as `type`. They are in `room` unless a parameter holds them.
  std::string_view Evaluate(const Parameters& parameters, ElementType type, int64_t count,
                            std::string& room) const;
};

struct Run {
  int64_t count = 0;
  std::vector<Source> sources;  // Every source that gives the values that the weight has here.
  bool is_uniform = false;      // Whether the values are all the same, and so prove nothing.
};

// A weight, or its transpose, as a series of runs.
struct Derivation {
  std::vector<Run> runs;  // Empty if the weight could not be explained.
  bool is_transposed = false;
};

// Returns a derivation for each weight. It finds parameters that were renamed, reshaped, converted
// to other floats, transposed, joined, cut into rows, or had a batch norm folded into them.
std::vector<Derivation> DeriveWeights(const std::vector<protocol::StoredTensor>& weights,
                                      const protocol::StoredTensors& base);

}  // namespace kiln::compiler
