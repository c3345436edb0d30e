#pragma once

// Ed25519 signatures, with keys in PEM as OpenSSL writes them. libcrypto.so.3 is loaded on first
// use, so that a runtime that checks no signature does not need it.

#include <filesystem>
#include <set>
#include <span>
#include <string>
#include <string_view>

namespace kiln::protocol {

// A signature block is the signer's public key, followed by its signature of the purpose and the
// SHA-256 of the content. A signature for one purpose is therefore not valid for any other.
inline constexpr size_t kSignatureBlockBytes = 96;
inline constexpr size_t kKeyBytes = 32;

// A content that lies in several places, in order.
using Parts = std::span<const std::string_view>;

// An Ed25519 private key.
class SigningKey {
 public:
  static SigningKey Generate();
  // Throws an invalid-input error unless `seed` has kKeyBytes bytes.
  static SigningKey FromSeed(std::string_view seed);
  // Reads a PEM file, or content that is given in place of the path (see key_source.h). Throws an
  // invalid-input error unless it holds exactly one private key.
  static SigningKey Read(const std::filesystem::path& path);

  const std::string& seed() const { return seed_; }
  std::string PublicKey() const;
  std::string Pem() const;
  std::string PublicPem() const;

  // Returns a signature block for `content`.
  std::string Sign(std::string_view purpose, Parts content) const;
  std::string Sign(std::string_view purpose, std::string_view content) const {
    return Sign(purpose, Parts(&content, 1));
  }

 private:
  std::string seed_;
};

// The public keys whose signatures are accepted.
struct TrustedKeys {
  // These add every public key in PEM text or in a PEM file. They throw an invalid-input error if
  // there is none, or if there is a block of another kind. Read also takes content in place of the
  // path (see key_source.h).
  void AddPem(std::string_view text);
  void Read(const std::filesystem::path& path);

  // Throws an invalid-input error unless `signature_block` is a valid signature of this purpose and
  // content by one of the keys.
  void Verify(std::string_view purpose, Parts content, std::string_view signature_block) const;
  void Verify(std::string_view purpose, std::string_view content,
              std::string_view signature_block) const {
    Verify(purpose, Parts(&content, 1), signature_block);
  }

  std::set<std::string, std::less<>> keys;
};

// Returns the first hexadecimal digits of the public key in a signature block, for messages.
std::string SignerOf(std::string_view signature_block);

}  // namespace kiln::protocol
