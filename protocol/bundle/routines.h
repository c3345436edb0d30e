// The routines that the runtime offers to CPU kernels. They do the work whose loops depend on the
// data, which the loop IR cannot express. This is part of the bundle format, so new routines may be
// appended, but existing ones must never change.
//
// Each routine is a KernelFunction. Its `buffers` are its operands followed by its result, all
// row-major, and its `dimensions` are the arguments that are listed below. A `type` is the number
// of an ElementType other than a 16-bit float.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace kiln::protocol {

// (x[rows, length]) -> int64[rows, count]. Arguments: type, length, count, descending.
// Gives the positions of the first `count` elements of each row in stable order, where NaN is the
// greatest value. Each row is a task.
inline constexpr std::string_view kSortRoutine = "sort";
inline constexpr int64_t kSortScratchPerElement = 32;

// (x[outer, length, inner]) -> the same. Arguments: type, multiplies, outer, length, inner.
// Gives the running sums or products along the middle axis. A task is kScanRows values of `outer`
// if `inner` is 1, and otherwise one such value and kScanColumns of `inner`.
inline constexpr std::string_view kScanRoutine = "scan";
inline constexpr int64_t kScanRows = 4;
inline constexpr int64_t kScanColumns = 1024;

// (bool[length]) -> int64[1 + length]. Arguments: length.
// Gives the number of true elements and then their positions, in one task.
inline constexpr std::string_view kCompactRoutine = "compact";

// (boxes[batch, count, 4], scores[batch, classes, count], overlap[], least[]), all float32,
// -> int64[batch * classes, 1 + most]. Arguments: classes, count, most, centred, has_least.
// Does non-maximum suppression. Each row is a task, and holds the number of boxes that were kept
// and then their positions.
inline constexpr std::string_view kSuppressRoutine = "suppress";
inline constexpr int64_t kSuppressScratchPerBox = 32;
inline constexpr int64_t kSuppressScratchBase = 256;

// (the result of "suppress") -> int64[1 + 3 * rows * most]. Arguments: rows, classes, most.
// Gives the number of boxes in all rows, and then the batch, class and position of each, in one
// task.
inline constexpr std::string_view kListBoxesRoutine = "list_boxes";

// (x[rows, features], nodes, thresholds, roots, starts, targets, votes) -> x's type[rows, width].
// Arguments: type, rows, features, trees, width, aggregate. A task is kForestRows rows.
//
// `nodes` is int32[n, 4]: a feature, the flags below, and the next node if the test passes and if
// it fails. The test is x <= threshold, with `thresholds` as float64[n]. A leaf leads to itself.
// Its votes are those from starts[node] up to starts[node + 1] in the int32 `targets` and the
// float64 `votes`. A target that gets no vote is zero.
inline constexpr std::string_view kForestRoutine = "forest";
inline constexpr int64_t kForestRows = 64;
inline constexpr int32_t kNanPasses = 1;
inline constexpr int32_t kTestsEquality = 2;
enum class Aggregate : uint8_t { kSum = 0, kMin = 1, kMax = 2 };
inline constexpr int64_t kForestScratchPerTarget = kForestRows * 8;

// (x[rows, length, 2]) -> the same. Arguments: type, length, inverse.
// Gives the discrete Fourier transform of each row of complex numbers, without any scaling. Each
// row is a task.
inline constexpr std::string_view kFourierRoutine = "fourier";
inline constexpr int64_t kFourierScratchPerElement = 240;

// In the order of KernelContext::routines.
inline constexpr std::array kRoutines = {kSortRoutine,     kScanRoutine,      kCompactRoutine,
                                         kSuppressRoutine, kListBoxesRoutine, kForestRoutine,
                                         kFourierRoutine};

}  // namespace kiln::protocol
