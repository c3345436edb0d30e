#pragma once

#include "artifacts/object_client.h"
#include "artifacts/shared_entry.h"

namespace kiln {

// Signed entries in the layout of a Bazel HTTP cache, which docs/formats.md describes. It belongs
// to one thread. A failure of the server is a transient error, and an entry that cannot be trusted
// an invalid-input error.
class RemoteCache {
 public:
  // Throws an invalid-input error if it would trust no key.
  RemoteCache(schema::RemoteCache::Reader settings, std::chrono::milliseconds patience,
              std::stop_token stop = {});

  std::optional<SharedEntry> Get(const Digest& key);
  void Put(const SharedEntry& entry);

  // Bytes by their digest, which need no signature.
  std::optional<std::string> GetBlob(const Digest& digest, size_t size);
  bool HasBlob(const Digest& digest);
  Digest PutBlob(std::string_view bytes);

 private:
  ObjectClient client_;
  TrustedKeys trusted_;
  std::optional<SigningKey> signer_;
};

}  // namespace kiln
