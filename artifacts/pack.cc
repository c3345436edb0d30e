#include "artifacts/pack.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "protocol/error.h"

namespace kiln {
namespace {

constexpr int64_t kPieceBytes = int64_t{256} << 10;

struct Axis {
  int64_t extent;
  int64_t stride;
};

// Never empty. Axes that run on evenly become one, so that the innermost is as long as it can be.
std::vector<Axis> MergedAxes(schema::Packing::Reader packing) {
  std::vector<Axis> axes = {{1, 0}};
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

template <int kBytes>
void PackElements(std::string_view source, int64_t start, std::vector<Axis> axes,
                  const std::function<void(std::string_view)>& sink) {
  if (std::ranges::count(axes, 0, &Axis::extent) > 0) return;
  const Axis run = axes.back();
  axes.pop_back();
  std::vector<int64_t> index(axes.size());
  std::string piece(std::max(kPieceBytes, run.extent * kBytes), '\0');
  size_t used = 0;
  for (bool more = true; more;) {
    CopyRun<kBytes>(source, start, run, &piece[used]);
    used += run.extent * kBytes;
    more = false;
    for (size_t d = axes.size(); !more && d-- > 0;) {
      more = ++index[d] < axes[d].extent;
      start += more ? axes[d].stride : axes[d].stride * (1 - std::exchange(index[d], 0));
    }
    if (!more || used + run.extent * kBytes > piece.size())
      sink({piece.data(), std::exchange(used, 0)});
  }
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

}  // namespace kiln
