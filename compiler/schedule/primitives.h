// What each step of a schedule does. `stage` is one of the kernel's; those that add or remove a
// stage leave that reference dangling. All throw an invalid-input error where they do not apply.
#pragma once

#include <string>
#include <vector>

#include "compiler/loop/kernel.h"

namespace kiln {

// loop = outer * factor + inner. If the factor may not divide the extent, the stage gets a guard.
void Split(Kernel& kernel, Stage& stage, const std::string& loop, const std::string& outer,
           const std::string& inner, int64_t factor);
// The two must be adjacent.
void Fuse(Kernel& kernel, Stage& stage, const std::string& outer, const std::string& inner,
          const std::string& fused);
// Puts the named loops in this order, in the places that they hold now.
void Reorder(const Kernel& kernel, Stage& stage, const std::vector<std::string>& order);
// While the stage works on one iteration of `tile`, fetches the part of `buffer` that the next one
// reads, a little in each iteration of its own loop `at`.
void PrefetchNext(const Kernel& kernel, Stage& stage, const std::string& buffer,
                  const std::string& tile, const std::string& at);

// Replaces each load of the stage's buffer by its value.
void Inline(Kernel& kernel, Stage& stage);

// Moves a top-level stage into a loop of `host`, where it computes only what one iteration reads.
// There is no inference of bounds. Along each axis where all readers use the same index, the stage
// takes over the readers' inner loops and computes exactly those elements, whatever the index
// is; along any other axis it computes all of them.
void ComputeAt(Kernel& kernel, Stage& stage, const std::string& host, const std::string& loop);

// Has a stage that only its host reads skip what the host's guards on `loop` keep from being read.
void Trim(const Kernel& kernel, Stage& stage, const std::string& loop);

// Adds a top-level stage `name` that copies what `stage` reads of `buffer`, in the order in which
// the loops read it.
void CacheRead(Kernel& kernel, Stage& stage, const std::string& buffer, const std::string& name);

// Moves the stage's work to a new stage `name` with a buffer of its own, from which it then copies.
// If a reducing loop is named as `kept`, the new stage keeps one partial result for each of its
// iterations, and the old one combines them.
void CacheWrite(Kernel& kernel, Stage& stage, const std::string& name, const std::string& kept);

// Has a stage that CacheRead made of a weight run when the bundle is assembled.
void Pack(Kernel& kernel, Stage& stage);
// Whether CacheRead and Pack apply to this load of `stage`.
bool CanPack(const Kernel& kernel, const Stage& stage, const ScalarNode& load);

}  // namespace kiln
