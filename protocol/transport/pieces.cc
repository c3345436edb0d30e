#include "protocol/transport/pieces.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace kiln::protocol {

void PieceQueue::Push(std::string message) {
  if (message.size() > kMaxMessageBytes)
    throw Unsupported("a message is past the limit of ", kMaxMessageBytes >> 20, " MiB");
  bytes_ += message.size();
  messages_.push_back(std::move(message));
}

size_t PieceQueue::FrontSize() const {
  return sizeof(PieceHeader) + std::min(kPieceBytes, messages_.front().size() - offset_);
}

void PieceQueue::CopyFront(char* frame) const {
  const std::string& message = messages_.front();
  const PieceHeader header{
      .serial = serial_, .total = static_cast<uint32_t>(message.size()), .offset = offset_};
  std::memcpy(frame, &header, sizeof(header));
  message.copy(frame + sizeof(header), kPieceBytes, offset_);
}

std::string PieceQueue::Front() const {
  std::string frame(FrontSize(), '\0');
  CopyFront(frame.data());
  return frame;
}

void PieceQueue::Pop() {
  offset_ += kPieceBytes;
  if (offset_ < messages_.front().size()) return;
  bytes_ -= messages_.front().size();
  messages_.pop_front();
  offset_ = 0;
  ++serial_;
}

std::optional<std::string> PieceJoiner::Add(std::string_view frame) {
  PieceHeader header;
  if (frame.size() < sizeof(header)) throw Transient("the peer does not speak Kiln's protocol");
  std::memcpy(&header, frame.data(), sizeof(header));
  frame.remove_prefix(sizeof(header));
  if (header.version != schema::PROTOCOL_VERSION) {
    throw Transient("the peer speaks protocol version ", header.version,
                    ", and this Kiln speaks version ", schema::PROTOCOL_VERSION);
  }
  if (header.total > kMaxMessageBytes)
    throw Transient("a message is past the limit of ", kMaxMessageBytes >> 20, " MiB");
  if (header.offset == 0) {
    first_ = header;
    message_.clear();
  }
  if (header.serial != first_.serial || header.total != first_.total ||
      header.offset != message_.size() || frame.size() > header.total - header.offset) {
    message_ = std::string();
    return std::nullopt;
  }
  message_ += frame;
  if (message_.size() < header.total) return std::nullopt;
  return std::exchange(message_, {});
}

}  // namespace kiln::protocol
