// Converts Cap'n Proto messages to and from bytes.
#pragma once

#include <capnp/any.h>
#include <capnp/message.h>
#include <capnp/serialize.h>

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"

namespace kiln {

inline capnp::Data::Reader AsData(std::string_view bytes) {
  return {reinterpret_cast<const kj::byte*>(bytes.data()), bytes.size()};
}

inline std::string_view AsView(capnp::Data::Reader data) {
  return {reinterpret_cast<const char*>(data.begin()), data.size()};
}

inline std::string AsString(capnp::Text::Reader text) { return {text.begin(), text.size()}; }

// Converts the exception that is being handled, which may be a kj::Exception, to an Error. Call it
// only inside a catch block.
Error CurrentError();

// Serialises `root` as one segment in canonical form, with the standard framing. Equal content
// gives equal bytes.
std::string CanonicalBytes(capnp::AnyStruct::Reader root);

// Returns a reader over `words`, which must outlive it. The message may be read any number of
// times. Pointers can share their targets and empty items take no room, so a few bytes can encode a
// huge message. This therefore traverses the whole message once, and throws kj::Exception if it
// exceeds `limits` or is malformed.
std::unique_ptr<capnp::FlatArrayMessageReader> CheckedReader(kj::ArrayPtr<const capnp::word> words,
                                                             capnp::ReaderOptions limits);

// Owns an aligned copy of a serialised message, and a checked reader over it. ZeroMQ and RocksDB do
// not guarantee the alignment that Cap'n Proto needs.
class MessageCopy {
 public:
  explicit MessageCopy(std::string_view bytes) : MessageCopy(std::string(bytes)) {}
  // Takes over the string's memory, which is aligned, so that nothing is copied.
  explicit MessageCopy(std::string&& bytes);

 protected:
  capnp::MessageReader& reader() const { return *reader_; }

 private:
  std::string bytes_;
  std::unique_ptr<capnp::FlatArrayMessageReader> reader_;
};

// A parsed message that owns its bytes. Readers taken from it must not outlive it. The constructor
// throws if the message is malformed, and a getter throws kj::Exception if its field is not of the
// kind that the schema declares.
template <typename Schema>
class Parsed : private MessageCopy {
 public:
  explicit Parsed(std::string_view bytes)
      : MessageCopy(bytes), root_(reader().template getRoot<Schema>()) {}
  explicit Parsed(std::string&& bytes)
      : MessageCopy(std::move(bytes)), root_(reader().template getRoot<Schema>()) {}

  const Schema::Reader* operator->() const { return &root_; }
  Schema::Reader operator*() const { return root_; }

 private:
  Schema::Reader root_;
};

// A message that is being built. Bytes returns its canonical serialisation.
template <typename Schema>
class Draft {
 public:
  Draft() : root_(message_.initRoot<Schema>()) {}
  // Starts as a copy of `original`.
  explicit Draft(Schema::Reader original) : root_(nullptr) {
    message_.setRoot(original);
    root_ = message_.getRoot<Schema>();
  }

  Schema::Builder* operator->() { return &root_; }
  Schema::Builder operator*() { return root_; }
  std::string Bytes() const { return CanonicalBytes(root_.asReader()); }

 private:
  // Most messages are small, and the first segment is zeroed for each.
  static constexpr unsigned kFirstSegmentWords = 96;

  capnp::MallocMessageBuilder message_{kFirstSegmentWords};
  Schema::Builder root_;
};

// Copies `items` into a list of the same size.
template <typename List, typename Range>
void Fill(List list, const Range& items) {
  unsigned index = 0;
  for (const auto& item : items) list.set(index++, item);
}

template <typename List>
auto ToVector(List list) {
  std::vector<decltype(list[0])> items;
  items.reserve(list.size());
  for (const auto item : list) items.push_back(item);
  return items;
}

}  // namespace kiln
