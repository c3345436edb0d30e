#pragma once

// Publishes bundles to a team's registry and fetches them, in chunks.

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
                              const std::string& tag, Farm& farm, artifacts::RemoteCache* remote);

struct FetchOptions {
  std::string target;  // Empty, or `host`, means the best that this CPU runs.
  std::filesystem::path output;
  // Local bundles whose chunks need not be downloaded. The one at `output` is used in that way too.
  std::vector<std::filesystem::path> reuse;
  protocol::TrustedKeys trusted;
};

// Downloads a bundle to `options.output`. `name` is a tag or a digest. If the farm lacks the
// bundle, `remote` is asked for it, unless that is null. The output is replaced only after the
// bundle's digest, and its signature if there are trusted keys, have been verified.
Transfer Fetch(const std::string& name, const FetchOptions& options, Farm& farm,
               artifacts::RemoteCache* remote);

// Opens the remote cache that RemoteSettingsOf describes. Returns null if `settings` is empty.
std::unique_ptr<artifacts::RemoteCache> OpenRemoteCache(const std::string& settings);

// Writes a bundle to `output` with a signature, in place of any that it has. Returns the first
// digits of the signer's public key.
std::string SignBundle(const std::filesystem::path& bundle, const protocol::SigningKey& signer,
                       const std::filesystem::path& output);

}  // namespace kiln::client
