#pragma once

#include <optional>
#include <string>

#include "artifacts/digest.h"
#include "protocol/signing.h"
#include "protocol/wire.h"

namespace kiln {

// An entry on its way between stores.
struct SharedEntry {
  // Throws for another format version.
  static SharedEntry From(schema::SharedEntry::Reader in);
  void Write(schema::SharedEntry::Builder out) const;

  // The message and its seal, which covers the key too. Without a signing key the seal is zeros.
  std::string Sealed(const std::optional<SigningKey>& signer) const;
  // Throws an invalid-input error. With no trusted keys, it does not look at the seal.
  static SharedEntry Unseal(std::string_view sealed, const TrustedKeys& trusted);

  Digest key;
  std::string bytes;
  schema::Sharing sharing = schema::Sharing::CODE;
  WallTime cost{};
};

}  // namespace kiln
