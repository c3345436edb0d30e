#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kiln::protocol {

// A TCP host and port.
struct Address {
  std::string host;  // Without the brackets of an IPv6 address.
  int port = 0;

  // These parse HOST:PORT and tcp://HOST:PORT. For other text, they throw an invalid-input error
  // that shows the right form.
  static Address FromHostAndPort(std::string_view text);
  static Address FromEndpoint(std::string_view endpoint);
  // Parses one or more endpoints with commas between them. The later ones may leave out tcp://.
  static std::vector<Address> FromEndpoints(std::string_view endpoints);

  // Returns the address as tcp://HOST:PORT.
  std::string Endpoint() const;
  // Returns whether the host is "localhost" or a numeric loopback address. Other names are not
  // looked up, because they could resolve to anything later.
  bool IsLoopback() const;
  // Returns whether the host is a name, as opposed to a numeric address.
  bool IsName() const;
};

// A pair of keys for ZeroMQ's CURVE security, encoded in Z85.
struct KeyPair {
  std::string public_key;
  std::string secret_key;
};

KeyPair NewKeyPair();
bool IsCurveKey(const std::string& text);

// Returns the token with which the holder of a key signs in to the dashboard. The secret key cannot
// be recovered from it.
std::string TokenOf(const KeyPair& keys);

}  // namespace kiln::protocol
