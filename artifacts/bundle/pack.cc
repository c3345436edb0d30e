#include "artifacts/bundle/pack.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <utility>
#include <vector>

#include "base/error.h"

namespace kiln::artifacts {
namespace {

constexpr int64_t kRowsAtOnce = 16;

struct Axis {
  int64_t extent;
  int64_t stride;
};

// The order in which a packing reads its source.
struct Walk {
  std::string_view source;
  int64_t element_bits;
  int64_t start;
  std::vector<Axis> axes;
};

// Returns the packing's axes, padded to at least two. Neighbouring axes that step evenly through
// the source are merged, so that the innermost one is as long as possible.
std::vector<Axis> MergedAxes(schema::Packing::Reader packing) {
  if (packing.getExtents().size() != packing.getStrides().size())
    throw Internal("a packing lacks strides");
  std::vector<Axis> axes = {{1, 0}, {1, 0}};
  for (uint32_t d = 0; d < packing.getExtents().size(); ++d) {
    const Axis axis{packing.getExtents()[d], packing.getStrides()[d]};
    if (axis.extent == 1) continue;
    if (axes.back().stride == axis.extent * axis.stride) {
      axes.back() = {axes.back().extent * axis.extent, axis.stride};
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

// Returns the packing with its innermost run as one wider element, if that is no more than 8 bytes
// and every step of the other axes is a whole number of such elements.
Walk Widened(Walk walk) {
  const Axis run = walk.axes.back();
  const int64_t bytes = run.extent * walk.element_bits / 8;
  const auto is_whole = [&](const Axis& axis) {
    return &axis == &walk.axes.back() || axis.stride % run.extent == 0;
  };
  if (run.stride != 1 || (bytes != 2 && bytes != 4 && bytes != 8) || walk.start % run.extent != 0 ||
      walk.source.size() % bytes != 0 || !std::ranges::all_of(walk.axes, is_whole))
    return walk;
  walk.axes.pop_back();
  for (Axis& axis : walk.axes) axis.stride /= run.extent;
  walk.axes.insert(walk.axes.begin(), {1, 0});
  return {walk.source, 8 * bytes, walk.start / run.extent, walk.axes};
}

template <int kBytes>
void CopyRun(std::string_view source, int64_t start, Axis run, char* out) {
  const auto inside = [&](int64_t k) {
    return static_cast<uint64_t>(start + k * run.stride) < source.size() / kBytes;
  };
  const auto at = [&](int64_t k) { return source.data() + (start + k * run.stride) * kBytes; };
  if (!inside(0) || !inside(run.extent - 1)) {
    std::memset(out, 0, run.extent * kBytes);
    for (int64_t k = 0; k < run.extent; ++k) {
      if (inside(k)) std::memcpy(out + k * kBytes, at(k), kBytes);
    }
  } else if (run.stride == 1) {
    std::memcpy(out, at(0), run.extent * kBytes);
  } else {
    for (int64_t k = 0; k < run.extent; ++k) std::memcpy(out + k * kBytes, at(k), kBytes);
  }
}

// Copies several runs. A strided run touches a cache line for each element, and the neighbouring
// runs need the same lines, so they are copied together.
template <int kBytes>
void CopyRuns(std::string_view source, int64_t start, Axis rows, Axis run, char* out) {
  const auto inside = [&](int64_t row, int64_t k) {
    return static_cast<uint64_t>(start + row * rows.stride + k * run.stride) <
           source.size() / kBytes;
  };
  if (run.stride != 1 && rows.extent == kRowsAtOnce && inside(0, 0) && inside(0, run.extent - 1) &&
      inside(rows.extent - 1, 0) && inside(rows.extent - 1, run.extent - 1)) {
    for (int64_t k = 0; k < run.extent; ++k) {
      const char* from = source.data() + (start + k * run.stride) * kBytes;
#pragma GCC unroll 16
      for (int64_t row = 0; row < kRowsAtOnce; ++row) {
        std::memcpy(out + (row * run.extent + k) * kBytes, from + row * rows.stride * kBytes,
                    kBytes);
      }
    }
    return;
  }
  for (int64_t row = 0; row < rows.extent; ++row)
    CopyRun<kBytes>(source, start + row * rows.stride, run, out + row * run.extent * kBytes);
}

template <int kBits>
void CopyFields(std::string_view source, int64_t start, Axis rows, Axis run, char* out) {
  const auto field_at = [&](int64_t offset) {
    const auto bit = static_cast<uint64_t>(offset) * kBits;
    if (bit / 8 >= source.size()) return 0;
    return static_cast<uint8_t>(source[bit / 8]) >> bit % 8 & ((1 << kBits) - 1);
  };
  for (int64_t row = 0; row < rows.extent; ++row) {
    for (int64_t k = 0; k < run.extent;) {
      int byte = 0;
      for (int bit = 0; bit < 8; bit += kBits)
        byte |= field_at(start + row * rows.stride + k++ * run.stride) << bit;
      *out++ = static_cast<char>(byte);
    }
  }
}

// Copies some runs from a source. It takes the offset of the first run, the axis along the runs,
// the axis of one run, and where to write.
using RunCopier = void (*)(std::string_view, int64_t, Axis, Axis, char*);

RunCopier CopierFor(int64_t element_bits) {
  switch (element_bits) {
    case 2:
      return CopyFields<2>;
    case 4:
      return CopyFields<4>;
    case 8:
      return CopyRuns<1>;
    case 16:
      return CopyRuns<2>;
    case 32:
      return CopyRuns<4>;
    case 64:
      return CopyRuns<8>;
    default:
      throw Internal("an element cannot have ", element_bits, " bits");
  }
}

// Writes the walk's elements from number `first` up to `last`. Whole runs go a few at a time.
void CopyElements(const Walk& walk, int64_t first, int64_t last, char* out) {
  const RunCopier copy = CopierFor(walk.element_bits);
  const Axis run = walk.axes.back();
  const Axis rows = walk.axes.end()[-2];
  while (first < last) {
    int64_t offset = walk.start;
    for (int64_t rest = first; const Axis axis : walk.axes | std::views::reverse) {
      offset += rest % axis.extent * axis.stride;
      rest /= axis.extent;
    }
    const int64_t length = std::min(run.extent - first % run.extent, last - first);
    const int64_t count = length < run.extent
                              ? 1
                              : std::min({kRowsAtOnce, (last - first) / length,
                                          rows.extent - first / length % rows.extent});
    copy(walk.source, offset, {count, rows.stride}, {length, run.stride}, out);
    first += count * length;
    out += count * length * walk.element_bits / 8;
  }
}

Walk WalkOf(std::string_view source, int element_bytes, schema::Packing::Reader packing) {
  const int bits = packing.getFieldBits();
  Walk walk{source, bits > 0 ? bits : 8 * element_bytes, packing.getStart(), MergedAxes(packing)};
  if (bits == 0) return Widened(std::move(walk));
  if (bits >= 8 || walk.axes.back().extent * bits % 8 != 0)
    throw Internal("a packing's fields do not fill whole bytes");
  return walk;
}

}  // namespace

PackedWeight::PackedWeight(std::string_view source)
    : size_(source.size()), read_([source](uint64_t begin, uint64_t end, std::string& /*room*/) {
        return source.substr(begin, end - begin);
      }) {}

PackedWeight::PackedWeight(std::string_view source, int element_bytes,
                           schema::Packing::Reader packing) {
  Walk walk = WalkOf(source, element_bytes, packing);
  int64_t bits = walk.element_bits;
  for (const Axis axis : walk.axes) bits *= axis.extent;
  size_ = bits / 8;
  read_ = [walk = std::move(walk)](int64_t begin, int64_t end, std::string& room) {
    if (std::ssize(room) < end - begin) room.resize(end - begin);
    CopyElements(walk, 8 * begin / walk.element_bits, 8 * end / walk.element_bits, room.data());
    return std::string_view(room).substr(0, end - begin);
  };
}

void PackedWeight::ReadInPieces(const std::function<void(std::string_view)>& sink) const {
  std::string room;
  for (uint64_t begin = 0; begin < size_; begin += kPackedPieceBytes)
    sink(Read(begin, std::min(size_, begin + kPackedPieceBytes), room));
}

bool ReadFromTranspose(schema::Packing::Builder packing, int64_t rows, int64_t columns) {
  if (packing.getFieldBits() > 0 || packing.getStart() < 0) return false;
  const auto moved = [&](int64_t offset) { return offset % columns * rows + offset / columns; };
  int64_t last_row = packing.getStart() / columns;
  int64_t last_column = packing.getStart() % columns;
  packing.setStart(moved(packing.getStart()));
  auto strides = packing.getStrides();
  for (uint32_t d = 0; d < strides.size(); ++d) {
    if (strides[d] < 0) return false;
    last_row += (packing.getExtents()[d] - 1) * (strides[d] / columns);
    last_column += (packing.getExtents()[d] - 1) * (strides[d] % columns);
    strides.set(d, moved(strides[d]));
  }
  return last_row < rows && last_column < columns;
}

std::string ArrangementOf(schema::Manifest::Recipe::Reader recipe) {
  const schema::WeightSource::Reader source = recipe.getSource();
  const schema::Packing::Reader packing = recipe.getPacking();
  std::string text = Cat(int{source.getElementBytes()}, " ", source.getElements(), " ",
                         packing.getStart(), " ", int{packing.getFieldBits()});
  const Axis all{static_cast<int64_t>(source.getElements()), 1};
  for (const Axis axis : recipe.hasPacking() ? MergedAxes(packing) : std::vector{all}) {
    if (axis.extent != 1) text += Cat(" ", axis.extent, "x", axis.stride);
  }
  return text;
}

}  // namespace kiln::artifacts
