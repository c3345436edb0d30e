#pragma once

// Signs bundles, and publishes them to a team's registry in chunks. `shared_weights` is as in
// runtime::OpenOptions.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "artifacts/remote/remote_cache.h"
#include "client/rpc/farm.h"

namespace kiln::client {

// One bundle that was published or fetched.
struct Transfer {
  Digest digest;
  std::string target;
  uint64_t bytes = 0;  // The size of the bundle.
  uint64_t moved = 0;  // The size of the chunks that had to be transferred.
};

// Uploads the bundles, which must be for different targets, and then moves the tag to them in one
// step. If `remote` is not null, they are written there too.
std::vector<Transfer> Publish(const std::vector<std::filesystem::path>& bundles,
                              const std::filesystem::path& shared_weights, const std::string& tag,
                              Farm& farm, artifacts::RemoteCache* remote);

// Opens the remote cache that RemoteSettingsOf describes. Returns null if `settings` is empty.
std::unique_ptr<artifacts::RemoteCache> OpenRemoteCache(const std::string& settings);

// Writes a bundle to `output` with a signature, in place of any that it has. Returns the first
// digits of the signer's public key.
std::string SignBundle(const std::filesystem::path& bundle,
                       const std::filesystem::path& shared_weights,
                       const protocol::SigningKey& signer, const std::filesystem::path& output);

}  // namespace kiln::client
