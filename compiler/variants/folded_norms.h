#pragma once

// Recognises and repeats the folding of a batch norm into the layer before it.

#include <vector>

#include "compiler/variants/derivations.h"

namespace kiln::compiler {

// Returns the first `count` elements of a source that is not a copy.
std::vector<float> Folded(const Source& source, const Parameters& parameters, int64_t count);

// Adds folded sources to the derivations of the weights that they explain. A layer's weight counts
// only if its bias is found too, or is all zeros.
void AddFoldedNorms(const std::vector<protocol::StoredTensor>& weights,
                    const protocol::StoredTensors& base, std::vector<Derivation>& derivations);

}  // namespace kiln::compiler
