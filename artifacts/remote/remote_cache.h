#pragma once

#include "artifacts/remote/object_client.h"
#include "artifacts/remote/shared_entry.h"

namespace kiln::artifacts {

// Reads and writes signed entries in the layout of a Bazel HTTP cache, which docs/formats.md
// describes. It belongs to one thread. A failure of the server is a transient error, and an entry
// that cannot be trusted is an invalid-input error.
class RemoteCache {
 public:
  // Throws an invalid-input error if the settings have neither a trusted key nor a signing key.
  RemoteCache(schema::RemoteCache::Reader settings, std::chrono::milliseconds timeout);
  // Makes a client of the same cache for another thread. The two share their credentials, so those
  // are renewed only once. A stop request on `stop` ends the new client's requests.
  RemoteCache(const RemoteCache& other, std::stop_token stop);

  // Returns the entry after verifying its signature, or nothing if the cache does not have it.
  std::optional<SharedEntry> Get(const Digest& key);
  // Signs and stores an entry. Throws an invalid-input error if there is no signing key.
  void Put(const SharedEntry& entry);

  // Blobs are addressed by their digest, so they need no signature. GetBlob returns nothing if
  // there is no such blob, and throws if the bytes do not match the digest. `size` is the most
  // bytes that the blob can have.
  std::optional<std::string> GetBlob(const Digest& digest, size_t size);
  bool HasBlob(const Digest& digest);
  Digest PutBlob(std::string_view bytes);

 private:
  std::shared_ptr<RemoteServer> server_;
  std::chrono::milliseconds timeout_;
  ObjectClient client_;
  protocol::TrustedKeys trusted_;
  std::optional<protocol::SigningKey> signer_;
};

}  // namespace kiln::artifacts
