#include "compiler/variants/likeness.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "protocol/checkpoint/elements.h"

namespace kiln::compiler {
namespace {

using protocol::StoredTensor;

constexpr int64_t kSampleSize = 64;
// Shorter lists correlate by chance.
constexpr int64_t kLeastSampleSize = 24;
constexpr int64_t kMostParts = 8;

// Returns a sample of the `count` elements from `start` on. The step is a prime, so that it falls
// into no one row or column.
std::vector<float> Sample(const StoredTensor& tensor, bool transposed, int64_t start,
                          int64_t count) {
  constexpr int64_t kStep = 2'654'435'761;
  std::vector<float> sample;
  for (int64_t i = 0; i < std::min(count, kSampleSize); ++i) {
    const int64_t at = start + i * kStep % count;
    sample.push_back(protocol::NumberAt(
        tensor.type, tensor.bytes,
        transposed ? at % tensor.shape[0] * tensor.shape[1] + at / tensor.shape[0] : at));
  }
  return sample;
}

}  // namespace

double Correlation(std::span<const float> a, std::span<const float> b) {
  const auto count = static_cast<double>(a.size());
  const double mean_a = std::accumulate(a.begin(), a.end(), 0.0) / count;
  const double mean_b = std::accumulate(b.begin(), b.end(), 0.0) / count;
  double both = 0;
  double of_a = 0;
  double of_b = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    both += (a[i] - mean_a) * (b[i] - mean_b);
    of_a += (a[i] - mean_a) * (a[i] - mean_a);
    of_b += (b[i] - mean_b) * (b[i] - mean_b);
  }
  const double result = std::abs(both) / std::sqrt(of_a * of_b);
  return std::isfinite(result) ? result : 0;
}

double SampledCorrelation(const StoredTensor& weight, const StoredTensor& other, bool transposed) {
  const int64_t count = weight.elements();
  if (count < kLeastSampleSize) return 0;
  return Correlation(Sample(weight, transposed, 0, count), Sample(other, false, 0, count));
}

double Likeness(const StoredTensor& weight, const StoredTensor& tensor) {
  const auto [part, whole] = std::minmax({weight.elements(), tensor.elements()});
  if (part < kLeastSampleSize || whole % part != 0 || whole / part > kMostParts) return 0;
  double best = 0;
  for (int64_t start = 0; start < whole; start += part) {
    const std::vector<float> other = Sample(tensor, false, start % tensor.elements(), part);
    for (int transposed = 0; transposed <= (weight.shape.size() == 2 ? 1 : 0); ++transposed) {
      best = std::max(
          best,
          Correlation(Sample(weight, transposed == 1, start % weight.elements(), part), other));
    }
  }
  return best;
}

bool LooksLearned(const StoredTensor& tensor) {
  constexpr int64_t kFewest = 4;
  constexpr int64_t kLookedAt = 32;
  if (!IsFloat(tensor.type) || tensor.elements() < kFewest) return false;
  const std::vector<float> start =
      protocol::FloatsOf(tensor.type, tensor.bytes.substr(0, kLookedAt * BytesOf(tensor.type)));
  std::set<float> fractions;
  for (const float value : start) {
    if (std::isfinite(value) && value != std::round(value)) fractions.insert(value);
  }
  return 2 * fractions.size() > start.size() && !std::ranges::is_sorted(start) &&
         !std::ranges::is_sorted(start, std::greater());
}

}  // namespace kiln::compiler
