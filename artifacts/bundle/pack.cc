#include "artifacts/bundle/pack.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "base/error.h"

namespace kiln::artifacts {
namespace {

constexpr int64_t kPackedPieceBytes = int64_t{128} << 10;
constexpr int64_t kRowsAtOnce = 16;

using Sink = std::function<void(std::string_view)>;

struct Axis {
  int64_t extent;
  int64_t stride;
};

// The order in which a packing reads its source.
struct Walk {
  std::string_view source;
  int64_t element_bytes;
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
  const int64_t bytes = run.extent * walk.element_bytes;
  const auto is_whole = [&](const Axis& axis) {
    return &axis == &walk.axes.back() || axis.stride % run.extent == 0;
  };
  if (run.stride != 1 || (bytes != 2 && bytes != 4 && bytes != 8) || walk.start % run.extent != 0 ||
      walk.source.size() % bytes != 0 || !std::ranges::all_of(walk.axes, is_whole))
    return walk;
  walk.axes.pop_back();
  for (Axis& axis : walk.axes) axis.stride /= run.extent;
  walk.axes.insert(walk.axes.begin(), {1, 0});
  return {walk.source, bytes, walk.start / run.extent, walk.axes};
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

// Calls `visit` with the offset of each index along `axes`, in order.
void ForEachOffset(int64_t start, const std::vector<Axis>& axes,
                   const std::function<void(int64_t)>& visit) {
  std::vector<int64_t> index(axes.size());
  for (bool more = true; more;) {
    visit(start);
    more = false;
    for (size_t d = axes.size(); !more && d-- > 0;) {
      more = ++index[d] < axes[d].extent;
      start += more ? axes[d].stride : axes[d].stride * (1 - std::exchange(index[d], 0));
    }
  }
}

// Has `copy` write the walk's runs, a few at a time, and passes them on in pieces. `copy` takes the
// offset of the first run, the axis along the runs, the axis of one run, and where to write.
template <typename Copy>
void PackRuns(Walk walk, int64_t element_bits, const Copy& copy, const Sink& sink) {
  if (std::ranges::count(walk.axes, 0, &Axis::extent) > 0) return;
  const Axis run = walk.axes.back();
  const Axis rows = walk.axes.end()[-2];
  walk.axes.resize(walk.axes.size() - 2);
  const int64_t run_bytes = run.extent * element_bits / 8;
  const int64_t step = std::clamp<int64_t>(kPackedPieceBytes / run_bytes, 1, kRowsAtOnce);
  std::string piece(std::max(kPackedPieceBytes, run_bytes), '\0');
  size_t used = 0;
  ForEachOffset(walk.start, walk.axes, [&](int64_t start) {
    for (int64_t row = 0; row < rows.extent; row += step) {
      const int64_t count = std::min(step, rows.extent - row);
      if (used + count * run_bytes > piece.size()) sink({piece.data(), std::exchange(used, 0)});
      copy(start + row * rows.stride, Axis{count, rows.stride}, run, &piece[used]);
      used += count * run_bytes;
    }
  });
  sink({piece.data(), used});
}

template <int kBytes>
void PackElements(const Walk& walk, const Sink& sink) {
  const auto copy = [&](int64_t start, Axis rows, Axis run, char* out) {
    CopyRuns<kBytes>(walk.source, start, rows, run, out);
  };
  PackRuns(walk, int64_t{8} * kBytes, copy, sink);
}

void PackFields(const Walk& walk, int bits, const Sink& sink) {
  if ((bits != 2 && bits != 4) || walk.axes.back().extent * bits % 8 != 0)
    throw Internal("a packing's fields do not fill whole bytes");
  const auto field_at = [&](int64_t offset) {
    const auto bit = static_cast<uint64_t>(offset) * bits;
    if (bit / 8 >= walk.source.size()) return 0;
    return static_cast<uint8_t>(walk.source[bit / 8]) >> bit % 8 & ((1 << bits) - 1);
  };
  const auto copy = [&](int64_t start, Axis rows, Axis run, char* out) {
    for (int64_t row = 0; row < rows.extent; ++row) {
      for (int64_t k = 0; k < run.extent;) {
        int byte = 0;
        for (int bit = 0; bit < 8; bit += bits)
          byte |= field_at(start + row * rows.stride + k++ * run.stride) << bit;
        *out++ = static_cast<char>(byte);
      }
    }
  };
  PackRuns(walk, bits, copy, sink);
}

}  // namespace

void Pack(std::string_view source, int element_bytes, schema::Packing::Reader packing,
          const Sink& sink) {
  const Walk given{source, element_bytes, packing.getStart(), MergedAxes(packing)};
  if (packing.getFieldBits() > 0) return PackFields(given, packing.getFieldBits(), sink);
  const Walk walk = Widened(given);
  switch (walk.element_bytes) {
    case 1:
      return PackElements<1>(walk, sink);
    case 2:
      return PackElements<2>(walk, sink);
    case 4:
      return PackElements<4>(walk, sink);
    case 8:
      return PackElements<8>(walk, sink);
    default:
      throw Internal("an element cannot have ", element_bytes, " bytes");
  }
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
