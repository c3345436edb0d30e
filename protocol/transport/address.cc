#include "protocol/transport/address.h"

#include <arpa/inet.h>
#include <zmq.h>

#include <array>
#include <charconv>
#include <ranges>

#include "base/digest.h"
#include "base/error.h"

namespace kiln::protocol {
namespace {

constexpr std::string_view kScheme = "tcp://";
constexpr size_t kKeyDigits = 40;

}  // namespace

Address Address::FromHostAndPort(std::string_view text) {
  const size_t colon = text.rfind(':');
  Require(colon != std::string_view::npos && colon > 0, "'", text,
          "' is not of the form HOST:PORT");
  uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.begin() + colon + 1, text.end(), port);
  Require(error == std::errc() && end == text.end(), "'", text,
          "' does not end in a port from 0 to 65535");
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  Require(!host.empty() && host.find_first_of(";/ []") == std::string_view::npos, "'", host,
          "' is not a host");
  return {std::string(host), port};
}

Address Address::FromEndpoint(std::string_view endpoint) {
  Require(endpoint.starts_with(kScheme), "'", endpoint, "' is not of the form tcp://HOST:PORT");
  return FromHostAndPort(endpoint.substr(kScheme.size()));
}

std::vector<Address> Address::FromEndpoints(std::string_view endpoints) {
  std::vector<Address> all;
  for (const auto part : std::views::split(endpoints, ',')) {
    std::string_view text(part.begin(), part.end());
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    text = text.substr(0, text.find_last_not_of(' ') + 1);
    if (text.empty()) continue;
    const bool is_bare = !all.empty() && text.find("://") == std::string_view::npos;
    all.push_back(is_bare ? FromHostAndPort(text) : FromEndpoint(text));
  }
  Require(!all.empty(), "'", endpoints, "' is not of the form tcp://HOST:PORT");
  return all;
}

std::string Address::Endpoint() const {
  // ZeroMQ cannot listen on a host name, and "localhost" must never resolve to another machine.
  if (host == "localhost") return Cat(kScheme, "127.0.0.1:", port);
  return host.find(':') == std::string::npos ? Cat(kScheme, host, ":", port)
                                             : Cat(kScheme, "[", host, "]:", port);
}

bool Address::IsLoopback() const {
  in_addr four{};
  in6_addr six{};
  return host == "localhost" ||
         (inet_pton(AF_INET, host.c_str(), &four) == 1 &&
          ntohl(four.s_addr) >> 24 == IN_LOOPBACKNET) ||
         (inet_pton(AF_INET6, host.c_str(), &six) == 1 && IN6_IS_ADDR_LOOPBACK(&six));
}

bool Address::IsName() const {
  in_addr four{};
  return host.find(':') == std::string::npos && inet_pton(AF_INET, host.c_str(), &four) != 1;
}

KeyPair NewKeyPair() {
  std::array<char, kKeyDigits + 1> public_key{};
  std::array<char, kKeyDigits + 1> secret_key{};
  if (zmq_curve_keypair(public_key.data(), secret_key.data()) != 0)
    throw Internal("ZeroMQ has no CURVE");
  return {public_key.data(), secret_key.data()};
}

bool IsCurveKey(const std::string& text) {
  std::array<uint8_t, 32> bytes{};
  return text.size() == kKeyDigits && text.find('\0') == std::string::npos &&
         zmq_z85_decode(bytes.data(), text.c_str()) != nullptr;
}

std::string TokenOf(const KeyPair& keys) { return DigestOf("kiln token " + keys.secret_key).Hex(); }

}  // namespace kiln::protocol
