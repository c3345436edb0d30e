// Ensembles of decision trees.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "protocol/bundle/routines.h"
#include "runtime/routines/routines.h"

namespace kiln::runtime {
namespace {

using protocol::Aggregate;

// A step down a tree waits for three loads in a row, so several walks go on at once. They are
// those of the rows if there are enough rows, and otherwise those of several trees.
constexpr int64_t kLeastRowsAtOnce = 16;
constexpr int kTreesAtOnce = 8;

struct TreeNode {
  int32_t feature;
  int32_t flags;
  std::array<int32_t, 2> next;  // If the test passes, and if it fails.
};

template <typename T, Aggregate kAggregate>
class ForestWalker {
 public:
  explicit ForestWalker(const RoutineCall& call)
      : nodes_(call.buffer<const TreeNode>(1)),
        thresholds_(call.buffer<const double>(2)),
        roots_(call.buffer<const int32_t>(3)),
        starts_(call.buffer<const int32_t>(4)),
        targets_(call.buffer<const int32_t>(5)),
        votes_(call.buffer<const double>(6)),
        features_(call.arguments[2]),
        width_(call.arguments[4]) {}

  // Adds the votes of up to kTreesAtOnce trees, from `first` on, to the totals of one row.
  void VoteOfTrees(const T* row, int64_t first, int64_t count, double* totals) const {
    std::array<int32_t, kTreesAtOnce> at;
    for (int k = 0; k < kTreesAtOnce; ++k) at[k] = roots_[first + std::min<int64_t>(k, count - 1)];
    for (int32_t moved = 1; moved != 0;) {
      moved = 0;
#pragma GCC unroll 8
      for (int k = 0; k < kTreesAtOnce; ++k) {
        const int32_t next = Step<true>(row, at[k]);
        moved |= next ^ at[k];
        at[k] = next;
      }
    }
    for (int k = 0; k < count; ++k) AddVotes(at[k], totals);
  }

  // Adds the votes of one tree to the totals of up to kForestRows rows. The rows go down a level
  // at a time, and each drops out at its leaf, so a lopsided tree costs only its average depth.
  template <bool kMayBeNan>
  void VoteOnRows(const T* rows, int64_t count, int64_t tree, double* totals) const {
    std::array<int32_t, protocol::kForestRows> at;
    at.fill(roots_[tree]);
    // The rows that still walk are bits, and no list. Storing into a list would need an address
    // that the step decides, and some CPUs hold back all later loads until they know it.
    static_assert(protocol::kForestRows == 64);
    uint64_t walking = IsLeaf(roots_[tree]) ? 0 : ~uint64_t{0} >> (64 - count);
    while (walking != 0) {
      for (uint64_t left = std::exchange(walking, 0); left != 0; left &= left - 1) {
        const int row = std::countr_zero(left);
        at[row] = Step<kMayBeNan>(rows + row * features_, at[row]);
        walking |= left & -left & -uint64_t{!IsLeaf(at[row])};
      }
    }
    for (int64_t row = 0; row < count; ++row) AddVotes(at[row], totals + row * width_);
  }

 private:
  bool IsLeaf(int32_t node) const { return nodes_[node].next[0] == node; }

  void AddVotes(int32_t leaf, double* totals) const {
    for (int32_t vote = starts_[leaf]; vote < starts_[leaf + 1]; ++vote) {
      double& total = totals[targets_[vote]];
      if constexpr (kAggregate == Aggregate::kSum) {
        // Rounding each sum gives ONNX Runtime's result, also where the votes nearly cancel.
        total = static_cast<T>(total + votes_[vote]);
      } else {
        total = kAggregate == Aggregate::kMin ? std::fmin(total, votes_[vote])
                                              : std::fmax(total, votes_[vote]);
      }
    }
  }

  // The outcome of a test cannot be predicted, so it indexes and does not branch.
  template <bool kMayBeNan>
  int32_t Step(const T* row, int32_t at) const {
    const TreeNode& node = nodes_[at];
    const double x = row[node.feature];
    if (kMayBeNan && std::isnan(x)) [[unlikely]]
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
  int64_t features_;
  int64_t width_;
};

template <typename T, Aggregate kAggregate>
void WalkTasks(const RoutineCall& call) {
  constexpr bool kSums = kAggregate == Aggregate::kSum;
  const int64_t features = call.arguments[2];
  const int64_t trees = call.arguments[3];
  const int64_t width = call.arguments[4];
  auto* totals = static_cast<double*>(call.scratch);
  const ForestWalker<T, kAggregate> walker(call);
  for (int64_t task = call.begin; task < call.end; ++task) {
    const int64_t first = task * protocol::kForestRows;
    const int64_t count = std::min(protocol::kForestRows, call.arguments[1] - first);
    const T* rows = call.buffer<const T>(0) + first * features;
    std::fill_n(totals, count * width, kSums ? 0 : std::numeric_limits<double>::quiet_NaN());
    // The trees are the outer loop, so that a few of them stay in the cache for many rows.
    if (count >= kLeastRowsAtOnce) {
      // Looking for NaN beforehand pays only if the trees read most of the features.
      const bool may_be_nan = features > trees || std::any_of(rows, rows + count * features,
                                                              [](T x) { return std::isnan(x); });
      for (int64_t tree = 0; tree < trees; ++tree) {
        if (may_be_nan) {
          walker.template VoteOnRows<true>(rows, count, tree, totals);
        } else {
          walker.template VoteOnRows<false>(rows, count, tree, totals);
        }
      }
    } else {
      for (int64_t tree = 0; tree < trees; tree += kTreesAtOnce) {
        for (int64_t row = 0; row < count; ++row)
          walker.VoteOfTrees(rows + row * features, tree,
                             std::min<int64_t>(kTreesAtOnce, trees - tree), totals + row * width);
      }
    }
    std::transform(
        totals, totals + count * width, call.buffer<T>(7) + first * width,
        [](double total) { return static_cast<T>(!kSums && std::isnan(total) ? 0 : total); });
  }
}

}  // namespace

void WalkForest(const RoutineCall& call) {
  WithFloatType(call.arguments[0], [&]<typename T>(T) {
    switch (static_cast<Aggregate>(call.arguments[5])) {
      case Aggregate::kSum:
        return WalkTasks<T, Aggregate::kSum>(call);
      case Aggregate::kMin:
        return WalkTasks<T, Aggregate::kMin>(call);
      case Aggregate::kMax:
        return WalkTasks<T, Aggregate::kMax>(call);
    }
  });
}

}  // namespace kiln::runtime
