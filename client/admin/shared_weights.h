#pragma once

// Looks after folders of shared weights.

#include <cstdint>
#include <filesystem>
#include <vector>

namespace kiln::client {

struct WeightCollection {
  int64_t bundles = 0;  // How many were found that use the folder.
  int64_t kept = 0;
  int64_t removed = 0;
  uint64_t removed_bytes = 0;
};

// Removes the weights that no bundle uses, or with `dry_run` only counts them. It looks at the
// bundles in every folder that they have been written to, and under `places`, or without any under
// the parent of `folder`. It removes nothing if it cannot read one of them.
WeightCollection CollectWeights(const std::filesystem::path& folder,
                                std::vector<std::filesystem::path> places, bool dry_run);

// Writes the bundle with all its weights, as a compile without shared weights would have. It keeps
// its signature. `shared_weights` is as in runtime::OpenOptions.
void EmbedWeights(const std::filesystem::path& bundle, const std::filesystem::path& shared_weights,
                  const std::filesystem::path& output);

}  // namespace kiln::client
