#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "protocol/schema/jobs.capnp.h"

namespace kiln::artifacts {

// A piece of this size stays in the CPU's cache from being packed until it is written.
inline constexpr uint64_t kPackedPieceBytes = uint64_t{256} << 10;

// A weight as its packing arranges it. Nothing is copied until a part is read, and several threads
// may read at once. The source must outlive it.
class PackedWeight {
 public:
  // A weight without a packing stays as it is.
  explicit PackedWeight(std::string_view source);
  PackedWeight(std::string_view source, int element_bytes, schema::Packing::Reader packing);

  uint64_t size() const { return size_; }
  // Returns the bytes from `begin` to `end`, which lie in the source or in `room`. Each of the two
  // must be a multiple of 8, or the size.
  std::string_view Read(uint64_t begin, uint64_t end, std::string& room) const {
    return read_(begin, end, room);
  }
  // Passes all the bytes to `sink` in order. A piece is valid only during that call.
  void ReadInPieces(const std::function<void(std::string_view)>& sink) const;

 private:
  uint64_t size_;
  std::function<std::string_view(uint64_t, uint64_t, std::string&)> read_;
};

// Changes a packing of a matrix so that it gives the same bytes from the matrix's transpose.
// Returns false if no strides can do that, as when a last tile reads past the end of a row.
bool ReadFromTranspose(schema::Packing::Builder packing, int64_t rows, int64_t columns);

// Returns a text that two recipes have in common if they arrange a source in the same way, even if
// their packings split the axes differently.
std::string ArrangementOf(schema::Manifest::Recipe::Reader recipe);

}  // namespace kiln::artifacts
