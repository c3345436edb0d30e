#pragma once

#include <string_view>

#include "protocol/bundle/bundle_header.h"

namespace kiln::protocol {

// The purpose for which bundles are signed. See SigningKey::Sign.
inline constexpr std::string_view kBundlePurpose = "bundle";

// Throws an unsupported error for a version that this code cannot read.
void RequireKnownVersion(const BundleHeader& header);

// Splits a bundle file into its parts. The views point into the bytes that the caller passed.
struct BundleLayout {
  // Checks the header, the sizes and the program's checksum, but not the weights or the signature.
  // Throws an error, which does not name the file, if a check fails.
  explicit BundleLayout(std::string_view file);

  // Reads all the weights, and returns whether they match their checksum.
  bool WeightsAreIntact() const;

  BundleHeader header;
  BundleTrailer trailer;
  std::string_view program;  // Everything before the weights.
  std::string_view description;
  std::string_view code;
  std::string_view sharing;  // Empty if the bundle is whole.
  std::string_view weights;
  std::string_view content;          // Everything before the signature block.
  std::string_view signature_block;  // Empty if the bundle is not signed.
};

}  // namespace kiln::protocol
