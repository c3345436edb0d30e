#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace kiln {

// A SHA-256 digest. It identifies content, and serves as a key in the store.
struct Digest {
  std::array<uint8_t, 32> bytes{};

  // Throws an invalid-input error unless `bytes` is exactly 32 bytes long.
  static Digest FromBytes(std::string_view bytes);
  // Parses 64 hexadecimal digits, with an optional "sha256:" prefix. Returns nothing for any other
  // text.
  static std::optional<Digest> FromText(std::string_view text);

  std::string_view view() const {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
  std::string Hex() const;

  uint64_t FirstWord() const {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data(), sizeof(word));
    return word;
  }

  friend bool operator==(const Digest&, const Digest&) = default;
  // Orders digests lexicographically by their bytes. The first eight nearly always decide.
  friend std::strong_ordering operator<=>(const Digest& a, const Digest& b) {
    const auto order = __builtin_bswap64(a.FirstWord()) <=> __builtin_bswap64(b.FirstWord());
    return std::is_eq(order) ? a.bytes <=> b.bytes : order;
  }
};

struct DigestHash {
  size_t operator()(const Digest& digest) const noexcept { return digest.FirstWord(); }
};

// Computes a SHA-256 digest incrementally. Do not use it again after Finish.
class Hasher {
 public:
  Hasher();
  ~Hasher();

  void Add(std::string_view bytes);
  Digest Finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

Digest DigestOf(std::string_view bytes);

// Returns the 16 bytes of an MD5. It is only for servers that check no better sum.
std::string Md5Of(std::string_view bytes);

// A weight is known by the digest of the digests of its chunks, which have this size apart from the
// last. So a list of chunks tells which weight they make up before any of them has been read.
inline constexpr size_t kWeightChunkBytes = size_t{1} << 20;
Digest DigestOfWeight(std::string_view bytes);

// A digest that is computed at most once, by the first thread that asks for it.
class LazyDigest {
 public:
  template <typename Compute>
  Digest Get(const Compute& compute) {
    const std::scoped_lock lock(mutex_);
    if (!digest_) digest_ = compute();
    return *digest_;
  }

 private:
  std::mutex mutex_;
  std::optional<Digest> digest_;
};

}  // namespace kiln
