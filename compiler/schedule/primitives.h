// The primitives that implement the steps of a schedule. `stage` must be one of the kernel's
// stages, and a primitive that adds or removes a stage leaves that reference dangling. Each throws
// an invalid-input error if it does not apply.
#pragma once

#include <string>
#include <vector>

#include "compiler/loop/kernel.h"

namespace kiln::compiler {

// Splits a loop in two, so that loop = outer * factor + inner. If the factor may not divide the
// extent, the stage gets a guard. A factor with symbols must divide it.
void Split(Kernel& kernel, Stage& stage, const std::string& loop, const std::string& outer,
           const std::string& inner, const Expr& factor);
// Replaces two adjacent loops by one loop named `fused`.
void Fuse(Kernel& kernel, Stage& stage, const std::string& outer, const std::string& inner,
          const std::string& fused);
// Puts the named loops in this order, within the positions that they occupy now.
void Reorder(const Kernel& kernel, Stage& stage, const std::vector<std::string>& order);
// While the stage works on one iteration of `tile`, fetches the part of `buffer` that the next one
// reads, a little in each iteration of its own loop `at`.
void PrefetchNext(const Kernel& kernel, Stage& stage, const std::string& buffer,
                  const std::string& tile, const std::string& at);

// At the start of each iteration of `at`, a loop of the stage or around it, prefetches the lines of
// `buffer` that the stage reads or writes in that iteration. If an outer loop is named as `ahead`,
// it prefetches instead those that are new when that loop is one iteration further on.
void FetchTile(Kernel& kernel, const Stage& stage, const std::string& buffer, const std::string& at,
               const std::string& ahead);

// Replaces each load of the stage's buffer by its value, and removes the stage.
void Inline(Kernel& kernel, Stage& stage);

// Moves a top-level stage into a loop of `host`, where it computes only what one iteration reads.
// There is no inference of bounds. Along each axis where all readers use the same index, the stage
// takes over the readers' inner loops and computes exactly those elements, whatever the index
// is; along any other axis it computes all of them.
void ComputeAt(Kernel& kernel, Stage& stage, const std::string& host, const std::string& loop);

// Moves a top-level stage into the kernel's parallel loop, each of whose tasks reads a window of
// the stage's rows that overlaps that of the task before. The buffer becomes a ring that holds one
// window, and a task computes only the rows that are not there yet. The stage's first loop runs
// over the window's rows, and its last over the axis along which the reader's innermost loop reads.
void Slide(Kernel& kernel, Stage& stage);
bool CanSlide(const Kernel& kernel, const Stage& stage);

// Copies the host's guards on `loop` to a nested stage, which then skips the elements that the host
// never reads. Only the host may read the stage.
void Trim(const Kernel& kernel, Stage& stage, const std::string& loop);

// Adds a top-level stage `name` that copies what `stage` reads of `buffer`, in the order in which
// the loops read it.
void CacheRead(Kernel& kernel, Stage& stage, const std::string& buffer, const std::string& name);

// Moves the stage's work to a new stage `name` with a buffer of its own, from which it then copies.
// If a reducing loop is named as `kept`, the new stage keeps one partial result for each of its
// iterations, and the old one combines them.
void CacheWrite(Kernel& kernel, Stage& stage, const std::string& name, const std::string& kept);

// Removes a stage that CacheRead added for a weight, and has the weight stored in that stage's
// layout when the bundle is assembled.
void Pack(Kernel& kernel, Stage& stage);
// Returns whether CacheRead and Pack apply to this load of `stage`.
bool CanPack(const Kernel& kernel, const Stage& stage, const ScalarNode& load);

}  // namespace kiln::compiler
