#include "protocol/message.h"

#include <array>
#include <cstring>
#include <filesystem>

#include "protocol/error.h"

namespace kiln {

std::string CanonicalBytes(capnp::AnyStruct::Reader root) {
  const kj::Array<capnp::word> words = root.canonicalize();
  const std::array<uint32_t, 2> segment_table = {0, static_cast<uint32_t>(words.size())};
  std::string bytes(reinterpret_cast<const char*>(segment_table.data()), sizeof(segment_table));
  return bytes.append(AsView(words.asBytes()));
}

Error CurrentError() try { throw; } catch (const Error& error) {
  return error;
} catch (const kj::Exception& error) {
  return InvalidInput("malformed message: ", error.getDescription().cStr());
} catch (const std::bad_alloc&) {
  return Transient("out of memory");
} catch (const std::filesystem::filesystem_error& error) {
  return InvalidInput(error.path1().string(), ": ", error.code().message());
} catch (const std::exception& error) {
  return Internal(error.what());
}

MessageCopy::MessageCopy(std::string_view bytes)
    : words_(kj::heapArray<capnp::word>(bytes.size() / sizeof(capnp::word))) {
  Require(!bytes.empty() && bytes.size() % sizeof(capnp::word) == 0, "malformed message");
  std::memcpy(words_.asBytes().begin(), bytes.data(), bytes.size());
  // Reading a field again counts again, so the limit is generous; it still grows with the size.
  reader_ = std::make_unique<capnp::FlatArrayMessageReader>(
      words_, capnp::ReaderOptions{.traversalLimitInWords = 64 * words_.size() + (1 << 20)});
}

}  // namespace kiln
