#pragma once

#include <optional>
#include <string>

#include "base/digest.h"
#include "protocol/schema/wire.h"
#include "protocol/signing/signing.h"

namespace kiln::artifacts {

// A store entry in the form in which it travels through a remote cache or an export.
struct SharedEntry {
  // Throws an invalid-input error if `in` has another format version.
  static SharedEntry From(schema::SharedEntry::Reader in);
  void Write(schema::SharedEntry::Builder out) const;

  // Returns the serialised entry, followed by a signature block that covers all of it, including
  // the key. Without a signer, the block is all zeros.
  std::string Signed(const std::optional<protocol::SigningKey>& signer) const;
  // Parses what Signed returned. Throws an invalid-input error if it is malformed or is not signed
  // by a trusted key. If `trusted` is empty, the signature is not checked.
  static SharedEntry FromSigned(std::string_view signed_entry,
                                const protocol::TrustedKeys& trusted);

  Digest key;
  std::string bytes;
  schema::Sharing sharing = schema::Sharing::CODE;
  WallTime cost{};
};

}  // namespace kiln::artifacts
