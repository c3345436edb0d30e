#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "client/registry/registry.h"

namespace kiln::client {

struct FetchOptions {
  std::string target;  // Empty, or `host`, means the best that this CPU runs.
  std::filesystem::path output;
  // Local bundles whose chunks need not be downloaded. The one at `output` is used in that way too.
  std::vector<std::filesystem::path> reuse;
  protocol::TrustedKeys trusted;
  // If set, the larger weights go into this folder, and those that are there are not downloaded.
  std::filesystem::path shared_weights;
};

// Downloads a bundle to `options.output`. `name` is a tag or a digest. If the farm lacks the
// bundle, `remote` is asked for it, unless that is null. The output is replaced only after the
// bundle's digest, and its signature if there are trusted keys, have been verified.
Transfer Fetch(const std::string& name, const FetchOptions& options, Farm& farm,
               artifacts::RemoteCache* remote);

}  // namespace kiln::client
