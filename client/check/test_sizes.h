#pragma once

// Chooses sizes for the open dimensions that the user of a check or a benchmark has not given.

#include <cstdint>
#include <map>

#include "protocol/bundle/bundle.capnp.h"

namespace kiln::client {

using SymbolSizes = std::map<uint32_t, int64_t>;  // By the symbol's number in the program.

// Returns `given`, with a size for each other symbol in the shapes of the program's inputs. That is
// `preferred` wherever the model allows it. Otherwise it is a small size at which the model's
// operators accept their inputs, and no tensor is needlessly empty. Nothing is run: the sizes are
// tried on the launch plan's arithmetic alone.
//
// Throws an unsupported error if no choice is accepted, unless the given sizes alone are at fault,
// which a run will report.
SymbolSizes ChooseSizes(schema::Program::Reader program, const SymbolSizes& given,
                        int64_t preferred);

}  // namespace kiln::client
