#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "artifacts/bundle/weight_folder.h"

namespace kiln::artifacts {

// A smaller weight stays in the bundle, because a file takes a whole block of the disk.
inline bool IsWorthSharing(uint64_t bytes) { return bytes > 1024; }

// Puts together a bundle whose larger weights are in a folder.
class SharingBundle {
 public:
  // `program` is all that the whole bundle has before its weights.
  explicit SharingBundle(std::string program) : program_(std::move(program)) {}

  // These take the whole bundle's weights, in order and with their padding.
  void AddOwn(std::string_view bytes);
  void AddShared(const StoredWeight& weight);

  // Returns the bundle's bytes, without a signature. `folder` is from WeightFolder::LinkFrom.
  std::string Finish(const std::string& folder, std::string_view source_digest) const;

 private:
  std::string program_;
  std::string own_;
  std::vector<std::pair<uint64_t, StoredWeight>> shared_;  // With their offsets.
  uint64_t end_ = 0;
};

// Returns such a bundle with another path to its folder, and without its signature, which stays
// valid.
std::string Relinked(std::string_view bundle, const std::string& folder);

// Returns the shared weights of the bundle with these bytes. Throws what BundleLayout throws.
std::vector<Digest> SharedWeightsOf(std::string_view bundle);

}  // namespace kiln::artifacts
