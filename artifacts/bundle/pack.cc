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

struct Axis {
  int64_t extent;
  int64_t stride;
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

template <int kBytes>
void PackElements(std::string_view source, int64_t start, std::vector<Axis> axes,
                  const std::function<void(std::string_view)>& sink) {
  if (std::ranges::count(axes, 0, &Axis::extent) > 0) return;
  const Axis run = axes.back();
  const Axis rows = axes[axes.size() - 2];
  axes.resize(axes.size() - 2);
  std::vector<int64_t> index(axes.size());
  const int64_t run_bytes = run.extent * kBytes;
  const int64_t step = std::clamp<int64_t>(kPackedPieceBytes / run_bytes, 1, kRowsAtOnce);
  std::string piece(std::max(kPackedPieceBytes, run_bytes), '\0');
  size_t used = 0;
  for (bool more = true; more;) {
    for (int64_t row = 0; row < rows.extent; row += step) {
      const int64_t count = std::min(step, rows.extent - row);
      if (used + count * run_bytes > piece.size()) sink({piece.data(), std::exchange(used, 0)});
      CopyRuns<kBytes>(source, start + row * rows.stride, {count, rows.stride}, run, &piece[used]);
      used += count * run_bytes;
    }
    more = false;
    for (size_t d = axes.size(); !more && d-- > 0;) {
      more = ++index[d] < axes[d].extent;
      start += more ? axes[d].stride : axes[d].stride * (1 - std::exchange(index[d], 0));
    }
  }
  sink({piece.data(), used});
}

}  // namespace

void Pack(std::string_view source, int element_bytes, schema::Packing::Reader packing,
          const std::function<void(std::string_view)>& sink) {
  switch (element_bytes) {
    case 1:
      return PackElements<1>(source, packing.getStart(), MergedAxes(packing), sink);
    case 2:
      return PackElements<2>(source, packing.getStart(), MergedAxes(packing), sink);
    case 4:
      return PackElements<4>(source, packing.getStart(), MergedAxes(packing), sink);
    case 8:
      return PackElements<8>(source, packing.getStart(), MergedAxes(packing), sink);
    default:
      throw Internal("an element cannot have ", element_bytes, " bytes");
  }
}

}  // namespace kiln::artifacts
