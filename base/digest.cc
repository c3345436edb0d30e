#include "base/digest.h"

#include <openssl/evp.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace kiln {

Digest Digest::FromBytes(std::string_view bytes) {
  Digest digest;
  Require(bytes.size() == digest.bytes.size(), "a digest cannot have ", bytes.size(), " bytes");
  std::ranges::copy(bytes, digest.bytes.begin());
  return digest;
}

std::optional<Digest> Digest::FromText(std::string_view text) {
  constexpr std::string_view kPrefix = "sha256:";
  if (text.starts_with(kPrefix)) text.remove_prefix(kPrefix.size());
  Digest digest;
  if (text.size() != 2 * digest.bytes.size()) return std::nullopt;
  for (const char* next = text.data(); uint8_t& byte : digest.bytes) {
    if (std::from_chars(next, next + 2, byte, 16).ptr != next + 2) return std::nullopt;
    next += 2;
  }
  return digest;
}

std::string Digest::Hex() const { return HexOf(view()); }

struct Hasher::State {
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context{EVP_MD_CTX_new(),
                                                                  EVP_MD_CTX_free};
};

Hasher::Hasher() : state_(std::make_unique<State>()) {
  // With EVP_sha256, OpenSSL would look the algorithm up again for each digest.
  static const EVP_MD* const algorithm = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  if (EVP_DigestInit_ex(state_->context.get(), algorithm, nullptr) != 1)
    throw Internal("OpenSSL has no SHA-256");
}

Hasher::~Hasher() = default;

void Hasher::Add(std::string_view bytes) {
  EVP_DigestUpdate(state_->context.get(), bytes.data(), bytes.size());
}

Digest Hasher::Finish() {
  Digest digest;
  EVP_DigestFinal_ex(state_->context.get(), digest.bytes.data(), nullptr);
  return digest;
}

Digest DigestOf(std::string_view bytes) {
  Hasher hasher;
  hasher.Add(bytes);
  return hasher.Finish();
}

std::string Md5Of(std::string_view bytes) {
  std::array<uint8_t, 16> sum{};
  if (EVP_Q_digest(nullptr, "MD5", nullptr, bytes.data(), bytes.size(), sum.data(), nullptr) != 1)
    throw Unsupported("OpenSSL has no MD5");
  return {sum.begin(), sum.end()};
}

Digest DigestOfWeight(std::string_view bytes) {
  Hasher hasher;
  for (size_t start = 0; start < bytes.size(); start += kWeightChunkBytes)
    hasher.Add(DigestOf(bytes.substr(start, kWeightChunkBytes)).view());
  return hasher.Finish();
}

}  // namespace kiln
