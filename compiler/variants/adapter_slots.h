#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "compiler/variants/locator.h"

namespace kiln::compiler {

// Gives the model a slot for each layer and each tensor that any of the adapters has, unless
// `unused` matches it. A layer's slot adds two small products to its output, whose matrices are
// zeros until an adapter is chosen. It holds the highest rank that the layer has in an adapter, and
// at least `rank`. The result is what a ModelEdit returns.
std::string AddAdapterSlots(const std::deque<protocol::LoraAdapter>& adapters, int64_t rank,
                            const std::vector<std::string>& unused, Locator& locator,
                            onnx::ModelProto& model);

}  // namespace kiln::compiler
