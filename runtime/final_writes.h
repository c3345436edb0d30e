#pragma once

#include <cstdint>
#include <vector>

#include "protocol/bundle/bundle.capnp.h"

namespace kiln::runtime {

// A launch that could write an output of the model straight into the caller's memory. The output's
// shape is known by then, and its value stays where that launch puts it.
struct FinalWrite {
  uint32_t step;    // An index into the program's own steps, outside any branch or loop.
  uint32_t output;  // An index into the program's outputs.
  uint32_t bytes;   // An expression: the size that the launch writes.
};

// Returns these launches in the order of their steps. An output that has none must be copied.
std::vector<FinalWrite> FinalWritesOf(schema::Program::Reader program);

}  // namespace kiln::runtime
