#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace kiln {

// A SHA-256.
struct Digest {
  std::array<uint8_t, 32> bytes{};

  // Throws an invalid-input error unless there are 32 of them.
  static Digest FromBytes(std::string_view bytes);

  std::string_view view() const {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
  std::string Hex() const;

  friend auto operator<=>(const Digest&, const Digest&) = default;
};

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

}  // namespace kiln
