// Non-maximum suppression.

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "runtime/routines/routines.h"

namespace kiln::runtime {
namespace {

using Floats = Simd<float>;

// The low and the high coordinate along each of two axes, and the area.
enum BoxField : uint8_t { kLow0, kLow1, kHigh0, kHigh1, kArea, kBoxFields };
using Box = std::array<float, kBoxFields>;

Box BoxFrom(const float* numbers, bool centred) {
  Box box;
  for (int axis = 0; axis < 2; ++axis) {
    const float a = numbers[axis];
    const float b = numbers[axis + 2];
    box[kLow0 + axis] = centred ? a - b / 2 : std::min(a, b);
    box[kHigh0 + axis] = centred ? a + b / 2 : std::max(a, b);
  }
  box[kArea] = (box[kHigh0] - box[kLow0]) * (box[kHigh1] - box[kLow1]);
  return box;
}

// The boxes that have been kept, in blocks of one vector for each field. Unused lanes hold empty
// boxes, which overlap nothing.
class KeptBoxes {
 public:
  explicit KeptBoxes(float* memory) : memory_(memory) {}

  int64_t count() const { return count_; }

  void Add(const Box& box) {
    float* block = memory_ + count_ / Floats::kLanes * kBlock;
    const int64_t lane = count_++ % Floats::kLanes;
    if (lane == 0) std::fill_n(block, kBlock, 0.0F);
    for (int64_t field = 0; field < kBoxFields; ++field)
      block[field * Floats::kLanes + lane] = box[field];
  }

  bool AnyOverlaps(const Box& box, float limit) const {
    for (int64_t first = 0; first < count_; first += Floats::kLanes) {
      const float* block = memory_ + first * kBoxFields;
      const auto field = [&](int64_t which) {
        return Floats::Load(block + which * Floats::kLanes);
      };
      const auto shared = [&](int axis) {
        const Floats::Vector low = field(kLow0 + axis);
        const Floats::Vector high = field(kHigh0 + axis);
        return (high < box[kHigh0 + axis] ? high : box[kHigh0 + axis]) -
               (low > box[kLow0 + axis] ? low : box[kLow0 + axis]);
      };
      const Floats::Vector height = shared(0);
      const Floats::Vector width = shared(1);
      const auto meets = (height > 0) & (width > 0);
      if (!AnyLane(meets)) continue;
      const Floats::Vector both = height * width;
      if (AnyLane(meets & (both / (field(kArea) + box[kArea] - both) > limit))) return true;
    }
    return false;
  }

 private:
  static constexpr int64_t kBlock = int64_t{kBoxFields} * Floats::kLanes;

  float* memory_;
  int64_t count_ = 0;
};

struct Candidate {
  float score;
  uint32_t position;

  bool ComesBefore(const Candidate& other) const {
    return score > other.score || (score == other.score && position < other.position);
  }
};

// Returns the end of the candidates that it has written. A NaN is never one.
Candidate* FindCandidates(const float* scores, int64_t count, const float* least, Candidate* next) {
  constexpr int64_t kScreened = int64_t{4} * Floats::kLanes;
  for (int64_t start = 0; start < count; start += kScreened) {
    if (least != nullptr && start + kScreened <= count) {
      const auto above = [&](int64_t k) {
        return Floats::Load(scores + start + k * Floats::kLanes) > *least;
      };
      if (!AnyLane(above(0) | above(1) | above(2) | above(3))) continue;
    }
    for (int64_t k = start; k < std::min(start + kScreened, count); ++k) {
      if (least != nullptr ? scores[k] > *least : scores[k] == scores[k])
        *next++ = {scores[k], static_cast<uint32_t>(k)};
    }
  }
  return next;
}

}  // namespace

void SuppressBoxes(const RoutineCall& call) {
  const int64_t classes = call.arguments[0];
  const int64_t count = call.arguments[1];
  const int64_t most = call.arguments[2];
  const bool centred = call.arguments[3] != 0;
  const float limit = *call.buffer<const float>(2);
  const float* least = call.arguments[4] != 0 ? call.buffer<const float>(3) : nullptr;
  auto* const candidates = static_cast<Candidate*>(call.scratch);
  const auto by_rank = [](const Candidate& a, const Candidate& b) { return a.ComesBefore(b); };
  for (int64_t row = call.begin; row < call.end; ++row) {
    const float* boxes = call.buffer<const float>(0) + row / classes * count * 4;
    int64_t* result = call.buffer<int64_t>(4) + row * (1 + most);
    Candidate* const end =
        FindCandidates(call.buffer<const float>(1) + row * count, count, least, candidates);
    KeptBoxes kept(reinterpret_cast<float*>(candidates + count));
    // The candidates are sorted a batch at a time, since often only the best few are looked at.
    Candidate* sorted = candidates;
    for (Candidate* next = candidates; next < end && kept.count() < most; ++next) {
      if (next == sorted) {
        sorted += std::min(end - next, 2 * most + 3 * (next - candidates));
        std::nth_element(next, sorted, end, by_rank);
        std::sort(next, sorted, by_rank);
      }
      const Box box = BoxFrom(boxes + int64_t{4} * next->position, centred);
      if (kept.AnyOverlaps(box, limit)) continue;
      kept.Add(box);
      result[kept.count()] = next->position;
    }
    result[0] = kept.count();
  }
}

void ListBoxes(const RoutineCall& call) {
  const int64_t classes = call.arguments[1];
  int64_t* const total = call.buffer<int64_t>(1);
  int64_t* next = total + 1;
  for (int64_t row = 0; row < call.arguments[0]; ++row) {
    const int64_t* kept = call.buffer<const int64_t>(0) + row * (1 + call.arguments[2]);
    for (int64_t k = 1; k <= kept[0]; ++k) {
      for (const int64_t number : {row / classes, row % classes, kept[k]}) *next++ = number;
    }
  }
  *total = (next - total) / 3;
}

}  // namespace kiln::runtime
