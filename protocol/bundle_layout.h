#pragma once

#include <string_view>

#include "protocol/bundle_header.h"

namespace kiln {

inline constexpr std::string_view kBundlePurpose = "bundle";

// The parts of a bundle file.
struct BundleLayout {
  // Throws an error that does not name the file. It checks all but the weights and the seal.
  explicit BundleLayout(std::string_view file);

  bool WeightsAreIntact() const;

  BundleHeader header;
  BundleTrailer trailer;
  std::string_view program;  // The header, the description and the code.
  std::string_view weights;
  std::string_view content;  // All but the seal.
  std::string_view seal;     // Empty if it is not signed.
};

}  // namespace kiln
