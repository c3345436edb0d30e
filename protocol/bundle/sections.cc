#include "protocol/bundle/sections.h"

#include <set>

#include "base/error.h"
#include "base/message.h"

namespace kiln::protocol {

std::vector<schema::Bundle::Reader> VariantsOf(schema::Bundle::Reader bundle) {
  std::vector<schema::Bundle::Reader> variants = ToVector(bundle.getOthers());
  variants.insert(variants.begin(), bundle);
  return variants;
}

std::vector<std::string> TargetNamesOf(schema::Bundle::Reader bundle) {
  std::vector<std::string> names;
  for (const auto variant : VariantsOf(bundle))
    names.push_back(AsString(variant.getTarget().getName()));
  return names;
}

std::vector<schema::Port::Reader> OwnInputsOf(schema::Program::Reader program) {
  std::vector<schema::Port::Reader> ports = ToVector(program.getInputs());
  while (!ports.empty() && ports.back().getDefaultWeight() >= 0 &&
         AsString(ports.back().getName()).starts_with(kAdapterInputPrefix))
    ports.pop_back();
  return ports;
}

std::vector<WeightRange> WeightRangesOf(schema::Bundle::Reader bundle, uint64_t bytes) {
  std::set<uint64_t> ends = {bytes};
  for (const auto variant : VariantsOf(bundle)) {
    for (const uint64_t offset : variant.getWeightOffsets()) ends.insert(offset);
  }
  Require(*ends.rbegin() == bytes, "a weight is outside the bundle");
  ends.erase(0);
  std::vector<WeightRange> ranges;
  for (uint64_t start = 0; const uint64_t end : ends) {
    ranges.push_back({start, end - start});
    start = end;
  }
  return ranges;
}

std::string WeightFileName(std::string_view digest) {
  return HexOf(digest).append(kWeightFileExtension);
}

}  // namespace kiln::protocol
