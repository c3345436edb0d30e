// Ensembles of decision trees.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "protocol/bundle/routines.h"
#include "runtime/routines/routines.h"

namespace kiln::runtime {
namespace {

using protocol::Aggregate;

// A step down a tree waits for three loads in a row, so this many trees are walked at once.
constexpr int kTreesAtOnce = 8;

struct TreeNode {
  int32_t feature;
  int32_t flags;
  std::array<int32_t, 2> next;  // If the test passes, and if it fails.
};

template <typename T>
class ForestWalker {
 public:
  explicit ForestWalker(const RoutineCall& call)
      : nodes_(call.buffer<const TreeNode>(1)),
        thresholds_(call.buffer<const double>(2)),
        roots_(call.buffer<const int32_t>(3)),
        starts_(call.buffer<const int32_t>(4)),
        targets_(call.buffer<const int32_t>(5)),
        votes_(call.buffer<const double>(6)),
        aggregate_(static_cast<Aggregate>(call.arguments[5])) {}

  // Adds the votes of up to kTreesAtOnce trees, from `first` on, to the totals of one row.
  void Vote(const T* row, int64_t first, int64_t count, double* totals) const {
    std::array<int32_t, kTreesAtOnce> at;
    for (int k = 0; k < kTreesAtOnce; ++k) at[k] = roots_[first + std::min<int64_t>(k, count - 1)];
    for (int32_t moved = 1; moved != 0;) {
      moved = 0;
#pragma GCC unroll 8
      for (int k = 0; k < kTreesAtOnce; ++k) {
        const int32_t next = Step(row, at[k]);
        moved |= next ^ at[k];
        at[k] = next;
      }
    }
    for (int k = 0; k < count; ++k) {
      for (int32_t vote = starts_[at[k]]; vote < starts_[at[k] + 1]; ++vote) {
        double& total = totals[targets_[vote]];
        if (aggregate_ == Aggregate::kSum) {
          // Rounding each sum gives ONNX Runtime's result, also where the votes nearly cancel.
          total = static_cast<T>(total + votes_[vote]);
        } else {
          total = aggregate_ == Aggregate::kMin ? std::fmin(total, votes_[vote])
                                                : std::fmax(total, votes_[vote]);
        }
      }
    }
  }

 private:
  // The outcome of a test cannot be predicted, so it indexes and does not branch.
  int32_t Step(const T* row, int32_t at) const {
    const TreeNode& node = nodes_[at];
    const double x = row[node.feature];
    if (std::isnan(x)) [[unlikely]]
      return node.next[(node.flags & protocol::kNanPasses) != 0 ? 0 : 1];
    if ((node.flags & protocol::kTestsEquality) != 0) [[unlikely]]
      return node.next[x == thresholds_[at] ? 0 : 1];
    return node.next[static_cast<size_t>(x > thresholds_[at])];
  }

  const TreeNode* nodes_;
  const double* thresholds_;
  const int32_t* roots_;
  const int32_t* starts_;
  const int32_t* targets_;
  const double* votes_;
  Aggregate aggregate_;
};

}  // namespace

void WalkForest(const RoutineCall& call) {
  const int64_t features = call.arguments[2];
  const int64_t trees = call.arguments[3];
  const int64_t width = call.arguments[4];
  const bool sums = static_cast<Aggregate>(call.arguments[5]) == Aggregate::kSum;
  auto* totals = static_cast<double*>(call.scratch);
  WithFloatType(call.arguments[0], [&]<typename T>(T) {
    const ForestWalker<T> walker(call);
    for (int64_t task = call.begin; task < call.end; ++task) {
      const int64_t first = task * protocol::kForestRows;
      const int64_t rows = std::min(protocol::kForestRows, call.arguments[1] - first);
      std::fill_n(totals, rows * width, sums ? 0 : std::numeric_limits<double>::quiet_NaN());
      // The trees are the outer loop, so that a few of them stay in the cache for many rows.
      for (int64_t tree = 0; tree < trees; tree += kTreesAtOnce) {
        for (int64_t row = 0; row < rows; ++row)
          walker.Vote(call.buffer<const T>(0) + (first + row) * features, tree,
                      std::min<int64_t>(kTreesAtOnce, trees - tree), totals + row * width);
      }
      std::transform(
          totals, totals + rows * width, call.buffer<T>(7) + first * width,
          [sums](double total) { return static_cast<T>(!sums && std::isnan(total) ? 0 : total); });
    }
  });
}

}  // namespace kiln::runtime
