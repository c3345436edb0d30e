// How a kernel runs on a GPU. Each task is a block of Kernel::threads threads.
//
// A `team` loop cuts the block into as many equal teams as it has iterations; without one, the
// block is one team. The members of a team take the iterations of a `thread` loop in turns, and if
// it reduces, all end up with the combined result. All else is done by every thread alike, though
// only one of them stores to memory that they share.
#pragma once

#include <map>
#include <string>

#include "compiler/loop/kernel.h"

namespace kiln {

inline constexpr int64_t kMostThreads = 1024;
// What every GPU from sm_80 on can give a block, so that a bundle runs on later ones too.
inline constexpr int64_t kMostSharedBytes = int64_t{99} * 1024;
inline constexpr int64_t kMostParameters = 4096;  // Of 8 bytes each.

// Where a buffer that is no argument lives.
struct Placement {
  enum class Home : uint8_t { kThread, kShared, kScratch };

  Home home = Home::kThread;
  TensorType stored;  // Padded, and with 16-bit floats as float32.
  Expr offset;        // In bytes, in the block's shared or scratch memory.
};

struct Grid {
  std::map<std::string, Placement> placements;
  // For each stage that needs it, the offset of the shared memory that it uses while it runs.
  std::map<std::string, int64_t> workspaces;
  int64_t shared_bytes = 0;
  Expr scratch_bytes;  // For each block.
};

// Throws an unsupported error if a GPU cannot follow the kernel's schedule.
Grid PlanGrid(const Kernel& kernel);

// How many threads do the innermost of the stage's loops together.
int64_t TeamSize(const Kernel& kernel, const Stage& stage);
// Whether a team's members each hold a part of the stage's result until they combine them.
bool ReducesAcrossThreads(const Stage& stage);

// Whether the iterations of a loop of an ordered stage may run at the same time.
bool IsIndependent(const Stage& stage, const std::string& loop);

}  // namespace kiln
