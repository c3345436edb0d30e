#pragma once

#include <functional>
#include <string>
#include <vector>

#include "coordinator/space.h"

namespace kiln {

// The chunks and lists that one team has sent, by their digests.
struct Uploads {
  // Those that the store lacks. `hold` gets the keys of the others.
  void WriteMissing(capnp::List<capnp::Data>::Reader digests,
                    const std::function<void(const Digest&)>& hold,
                    schema::FromCoordinator::Builder answer) const;
  // Both return the key.
  Digest Add(std::string_view bytes, std::vector<Digest> references) const;
  Digest AddChunk(capnp::Data::Reader chunk) const;
  // Both throw an invalid-input error if the store lacks it.
  Digest KeyOfChunk(capnp::Data::Reader digest) const;
  std::string Get(const Digest& key) const;

  Digest KeyOf(capnp::Data::Reader digest) const;

  Store& store;
  Space& space;
  std::string team;
};

}  // namespace kiln
