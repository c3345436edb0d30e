#pragma once

// A message travels as pieces, one in each ZeroMQ frame. ZeroMQ counts frames, not bytes, so only
// frames of a bounded size let it hold a sender back by bytes.

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "protocol/schema/wire.h"

namespace kiln::protocol {

struct PieceHeader {
  uint16_t version = schema::PROTOCOL_VERSION;
  uint16_t serial = 0;  // The message's number, so that pieces of two are never joined.
  uint32_t total = 0;   // The size of the whole message.
  uint32_t offset = 0;  // Where this piece starts in the message.
};

// A whole chunk fits in one piece, with the message around it.
inline constexpr size_t kPieceBytes = kChunkBytes + 4096;
inline constexpr size_t kMaxFrameBytes = sizeof(PieceHeader) + kPieceBytes;

// The messages that wait to go to one peer.
class PieceQueue {
 public:
  // Throws an unsupported error for a message past the limit.
  void Push(std::string message);
  bool empty() const { return messages_.empty(); }
  size_t bytes() const { return bytes_; }

  // Returns the next frame to send, which stays the same until Pop. The queue must not be empty.
  std::string Front() const;
  // These two let the caller put that frame into memory of its own.
  size_t FrontSize() const;
  void CopyFront(char* frame) const;
  void Pop();

 private:
  std::deque<std::string> messages_;
  size_t bytes_ = 0;
  uint32_t offset_ = 0;
  uint16_t serial_ = 0;
};

// Reassembles the messages of one peer. A message that lost a piece to a broken connection is
// dropped.
class PieceJoiner {
 public:
  // Returns the message that this frame completes, if any. Throws a transient error for a frame of
  // another protocol version, or for a message past the limit.
  std::optional<std::string> Add(std::string_view frame);
  // Returns whether a message has partly arrived.
  bool halfway() const { return !message_.empty(); }

 private:
  PieceHeader first_;
  std::string message_;
};

}  // namespace kiln::protocol
