#pragma once

// What a bundle's description says about its targets, its inputs and its weight section.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/bundle/bundle.capnp.h"

namespace kiln::protocol {

// Returns the description of each of a bundle's targets, starting with `bundle` itself.
std::vector<schema::Bundle::Reader> VariantsOf(schema::Bundle::Reader bundle);
std::vector<std::string> TargetNamesOf(schema::Bundle::Reader bundle);

// The start of the names of the inputs that adapters fill.
inline constexpr std::string_view kAdapterInputPrefix = "kiln.adapter.";
// Returns the inputs that a caller may give, which are all but those for adapters.
std::vector<schema::Port::Reader> OwnInputsOf(schema::Program::Reader program);

// One weight of a whole bundle's weight section, with its padding.
struct WeightRange {
  uint64_t offset;
  uint64_t bytes;
};
// Cuts a weight section of `bytes` at each weight of any target. Throws an invalid-input error if a
// weight is outside it.
std::vector<WeightRange> WeightRangesOf(schema::Bundle::Reader bundle, uint64_t bytes);

inline constexpr std::string_view kWeightFileExtension = ".weight";
// Returns the name that the weight with this digest has in a folder of shared weights.
std::string WeightFileName(std::string_view digest);

}  // namespace kiln::protocol
