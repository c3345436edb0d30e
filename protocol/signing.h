#pragma once

// Ed25519 signatures, with keys in PEM as OpenSSL writes them. libcrypto.so.3 is loaded on first
// use, so that a runtime that checks no signature does not need it.

#include <filesystem>
#include <set>
#include <string>
#include <string_view>

namespace kiln {

// A seal is the signer's public key, and its signature of the purpose and of the SHA-256 of the
// content. So what was signed for one purpose serves no other.
inline constexpr size_t kSealBytes = 96;
inline constexpr size_t kKeyBytes = 32;

class SigningKey {
 public:
  static SigningKey Generate();
  // These two throw an invalid-input error.
  static SigningKey FromSeed(std::string_view seed);
  static SigningKey Read(const std::filesystem::path& path);

  const std::string& seed() const { return seed_; }
  std::string PublicKey() const;
  std::string Pem() const;
  std::string PublicPem() const;

  std::string Seal(std::string_view purpose, std::string_view content) const;

 private:
  std::string seed_;
};

struct TrustedKeys {
  // Each adds all the public keys, and throws an invalid-input error if there is none.
  void AddPem(std::string_view text);
  void Read(const std::filesystem::path& path);

  // Throws an invalid-input error unless one of them made the seal.
  void Verify(std::string_view purpose, std::string_view content, std::string_view seal) const;

  std::set<std::string, std::less<>> keys;
};

// The first digits of the public key that starts a seal, for messages.
std::string SignerOf(std::string_view seal);

}  // namespace kiln
