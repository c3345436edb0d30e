#pragma once

#include <functional>
#include <string>
#include <vector>

#include "coordinator/storage/quotas.h"

namespace kiln::coordinator {

// A view of what one team has uploaded to the store: chunks, jobs and weight lists. An upload's key
// is made from the team and the digest of its bytes, so no team can reach another's.
struct Uploads {
  // Answers with those of `digests` that the store lacks, and calls `hold` with the key of each of
  // the others.
  void WriteMissing(capnp::List<capnp::Data>::Reader digests,
                    const std::function<void(const Digest&)>& hold,
                    schema::FromCoordinator::Builder answer) const;
  // Both store the bytes unless they are there already, and return their key. They throw a
  // transient error if the quota or the store's limit leaves no room.
  Digest Add(std::string_view bytes, std::vector<Digest> references) const;
  Digest AddChunk(capnp::Data::Reader chunk) const;
  // Both throw an invalid-input error if the store lacks the upload.
  Digest KeyOfChunk(capnp::Data::Reader digest) const;
  std::string Get(const Digest& key) const;

  // Returns the key for a digest, whether or not the store has it.
  Digest KeyOf(capnp::Data::Reader digest) const;

  artifacts::Store& store;
  Quotas& quotas;
  std::string team;
};

}  // namespace kiln::coordinator
