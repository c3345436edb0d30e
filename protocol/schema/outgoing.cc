#include "protocol/schema/outgoing.h"

#include <capnp/serialize.h>
#include <kj/io.h>

namespace kiln::protocol {
namespace {

class StringStream : public kj::OutputStream {
 public:
  explicit StringStream(std::string& bytes) : bytes_(bytes) {}
  using kj::OutputStream::write;
  void write(const void* data, size_t size) override {
    bytes_.append(static_cast<const char*>(data), size);
  }

 private:
  std::string& bytes_;
};

}  // namespace

std::string FlatBytes(capnp::MessageBuilder& message) {
  std::string bytes;
  bytes.reserve(capnp::computeSerializedSizeInWords(message) * sizeof(capnp::word));
  StringStream stream(bytes);
  capnp::writeMessage(stream, message);
  return bytes;
}

}  // namespace kiln::protocol
