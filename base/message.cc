#include "base/message.h"

#include <kj/debug.h>

#include <array>
#include <filesystem>

#include "base/error.h"

namespace kiln {
namespace {

// Reads everything under `pointer`, so that it counts against the reader's limits. Cap'n Proto's
// own totalSize would not count empty items.
void Traverse(capnp::AnyPointer::Reader pointer) {
  const auto traverse_fields = [](capnp::AnyStruct::Reader item) {
    for (const auto field : item.getPointerSection()) Traverse(field);
  };
  const capnp::PointerType type = pointer.getPointerType();
  KJ_REQUIRE(type != capnp::PointerType::CAPABILITY, "no schema of Kiln has a capability");
  if (type == capnp::PointerType::STRUCT) traverse_fields(pointer.getAs<capnp::AnyStruct>());
  if (type != capnp::PointerType::LIST) return;
  const auto list = pointer.getAs<capnp::AnyList>();
  const capnp::ElementSize size = list.getElementSize();
  if (size != capnp::ElementSize::POINTER && size != capnp::ElementSize::INLINE_COMPOSITE) return;
  for (const auto item : list.as<capnp::List<capnp::AnyStruct>>()) traverse_fields(item);
}

}  // namespace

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

std::unique_ptr<capnp::FlatArrayMessageReader> CheckedReader(kj::ArrayPtr<const capnp::word> words,
                                                             capnp::ReaderOptions limits) {
  capnp::FlatArrayMessageReader limited(words, limits);
  Traverse(limited.getRoot<capnp::AnyPointer>());
  // Every read of a field counts against the limit, so a long-lived message would exhaust any
  // limit.
  limits.traversalLimitInWords = UINT64_MAX;
  return std::make_unique<capnp::FlatArrayMessageReader>(words, limits);
}

MessageCopy::MessageCopy(std::string&& bytes) : bytes_(std::move(bytes)) {
  Require(!bytes_.empty() && bytes_.size() % sizeof(capnp::word) == 0, "malformed message");
  // A short string lies inside its object, and would move away from under the reader.
  if (bytes_.capacity() < sizeof(std::string)) bytes_.reserve(sizeof(std::string));
  const kj::ArrayPtr<const capnp::word> words(reinterpret_cast<const capnp::word*>(bytes_.data()),
                                              bytes_.size() / sizeof(capnp::word));
  reader_ = CheckedReader(words, {.traversalLimitInWords = 8 * words.size() + (1 << 20)});
}

}  // namespace kiln
