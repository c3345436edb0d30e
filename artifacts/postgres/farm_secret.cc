#include "artifacts/postgres/farm_secret.h"

#include <sodium.h>

#include <algorithm>

#include "base/error.h"

namespace kiln::artifacts {
namespace {

constexpr size_t kShortestSecret = 32;
constexpr size_t kNonceBytes = crypto_secretbox_NONCEBYTES;
constexpr size_t kSealBytes = kNonceBytes + crypto_secretbox_MACBYTES;
static_assert(sizeof(Digest) == crypto_secretbox_KEYBYTES);

uint8_t* BytesOf(std::string& text) { return reinterpret_cast<uint8_t*>(text.data()); }
const uint8_t* BytesOf(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

}  // namespace

FarmSecret::FarmSecret(std::string_view text) {
  constexpr std::string_view kAround = " \t\r\n\xEF\xBB\xBF";
  text.remove_prefix(std::min(text.find_first_not_of(kAround), text.size()));
  text = text.substr(0, text.find_last_not_of(kAround) + 1);
  Require(text.size() >= kShortestSecret &&
              std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; }),
          "it must be one line of ASCII with at least ", kShortestSecret,
          " random characters, such as `openssl rand -hex 32` prints");
  if (sodium_init() < 0) throw Internal("libsodium cannot start");
  key_ = DigestOf(Cat("kiln farm secret ", text));
}

std::string FarmSecret::Seal(std::string_view plain) const {
  std::string sealed(kSealBytes + plain.size(), '\0');
  uint8_t* nonce = BytesOf(sealed);
  randombytes_buf(nonce, kNonceBytes);
  crypto_secretbox_easy(nonce + kNonceBytes, BytesOf(plain), plain.size(), nonce,
                        key_.bytes.data());
  return sealed;
}

std::optional<std::string> FarmSecret::Open(std::string_view sealed) const {
  if (sealed.size() < kSealBytes) return std::nullopt;
  std::string plain(sealed.size() - kSealBytes, '\0');
  const uint8_t* nonce = BytesOf(sealed);
  if (crypto_secretbox_open_easy(BytesOf(plain), nonce + kNonceBytes, sealed.size() - kNonceBytes,
                                 nonce, key_.bytes.data()) != 0)
    return std::nullopt;
  return plain;
}

}  // namespace kiln::artifacts
