#pragma once

#include <capnp/message.h>

#include <array>
#include <string>

namespace kiln::protocol {

// Serialises a message as it lies in memory, with the standard framing.
std::string FlatBytes(capnp::MessageBuilder& message);

// A message that is being built for the wire. Unlike a Draft it is not made canonical, so a small
// one allocates nothing until it is serialised, and a large one is copied only once.
template <typename Schema>
class Outgoing {
 public:
  Outgoing() : root_(message_.initRoot<Schema>()) {}

  Schema::Builder* operator->() { return &root_; }
  Schema::Builder operator*() { return root_; }
  std::string Bytes() { return FlatBytes(message_); }

 private:
  static constexpr size_t kInlineWords = 64;

  std::array<capnp::word, kInlineWords> inline_{};
  capnp::MallocMessageBuilder message_{kj::arrayPtr(inline_.data(), inline_.size())};
  Schema::Builder root_;
};

}  // namespace kiln::protocol
