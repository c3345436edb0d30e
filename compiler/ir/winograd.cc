#include "compiler/ir/winograd.h"

#include <array>
#include <cstring>

namespace kiln::compiler {
namespace {

constexpr int64_t kFilterSide = 3;
constexpr int64_t kFilterTaps = kFilterSide * kFilterSide;
// This many filters are transformed side by side, so that the result is written in whole lines.
constexpr int64_t kFiltersAtOnce = 16;

using FilterLanes = std::array<float, kFiltersAtOnce>;
using TapWeights = std::array<float, kFilterSide>;

// Each row evaluates the filter at one point, and divides by that point's distances from the
// others.
std::vector<TapWeights> FilterMatrix(int64_t tile) {
  std::vector<double> points = {0};
  for (const double point : WinogradPoints(tile)) points.insert(points.end(), {point, -point});
  std::vector<TapWeights> rows;
  for (const double point : points) {
    double distances = 1;
    for (const double other : points) distances *= other == point ? 1 : point - other;
    rows.push_back({static_cast<float>(1 / distances), static_cast<float>(point / distances),
                    static_cast<float>(point * point / distances)});
  }
  rows.push_back({0, 0, 1});
  return rows;
}

FilterLanes WeightedSum(const TapWeights& weights, const FilterLanes* taps, int64_t stride) {
  FilterLanes sum;
  for (int64_t k = 0; k < kFiltersAtOnce; ++k)
    sum[k] =
        weights[0] * taps[0][k] + weights[1] * taps[stride][k] + weights[2] * taps[2 * stride][k];
  return sum;
}

}  // namespace

Exprs WinogradFilterShape(const Exprs& filter, int64_t tile) {
  Require((tile == 2 || tile == 4) && filter.size() == 4 && filter[2] == kFilterSide &&
              filter[3] == kFilterSide,
          "there is no Winograd transform of a filter ", filter, " for tiles of ", tile);
  return {WinogradPlanes(tile), filter[1], filter[0]};
}

void TransformFilter(const TensorType& filter, std::string_view bytes, int64_t tile,
                     std::string& out) {
  const int64_t filters = filter.shape[0].value();
  const int64_t channels = filter.shape[1].value();
  Require(std::ssize(bytes) == filter.bytes().value(), "a filter is not of its stated size");
  std::string widened;
  if (filter.element != ElementType::kFloat32) {
    Tensor values = Tensor::FromBytes(filter.element, ValuesOf(filter.shape), bytes);
    values.type = ElementType::kFloat32;
    bytes = widened = values.Bytes();
  }
  const std::vector<TapWeights> matrix = FilterMatrix(tile);
  const int64_t plane_bytes = 4 * channels * filters;
  out.resize(WinogradPlanes(tile) * plane_bytes);
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t first = 0; first < filters; first += kFiltersAtOnce) {
      const int64_t count = std::min(kFiltersAtOnce, filters - first);
      std::array<FilterLanes, kFilterTaps> taps = {};
      for (int64_t k = 0; k < count; ++k) {
        const char* from = bytes.data() + 4 * kFilterTaps * ((first + k) * channels + channel);
        for (int64_t tap = 0; tap < kFilterTaps; ++tap)
          std::memcpy(&taps[tap][k], from + 4 * tap, 4);
      }
      int64_t place = 4 * (channel * filters + first);
      for (const TapWeights& down : matrix) {
        std::array<FilterLanes, kFilterSide> row;
        for (int64_t x = 0; x < kFilterSide; ++x) row[x] = WeightedSum(down, &taps[x], kFilterSide);
        for (const TapWeights& across : matrix) {
          std::memcpy(&out[place], WeightedSum(across, row.data(), 1).data(), 4 * count);
          place += plane_bytes;
        }
      }
    }
  }
}

}  // namespace kiln::compiler
