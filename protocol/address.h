#pragma once

#include <string>
#include <string_view>

namespace kiln {

struct Address {
  std::string host;  // Without the brackets of an IPv6 address.
  int port = 0;

  // Each throws an invalid-input error that shows the right form.
  static Address FromHostAndPort(std::string_view text);
  static Address FromEndpoint(std::string_view endpoint);

  // As in tcp://HOST:PORT.
  std::string Endpoint() const;
  // By its text alone: a name could resolve to anything later.
  bool IsLoopback() const;
};

// CURVE keys, in Z85.
struct KeyPair {
  std::string public_key;
  std::string secret_key;
};

KeyPair NewKeyPair();
bool IsCurveKey(const std::string& text);

}  // namespace kiln
