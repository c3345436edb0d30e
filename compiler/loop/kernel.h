// The loop IR. A kernel is a list of stages, each a perfect nest of loops around some assignments.
// A stage runs at the top level, or at the start of each iteration of another stage's loop.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/ranges.h"
#include "compiler/ir/tensor_type.h"
#include "compiler/loop/scalar.h"

namespace kiln {

struct Buffer {
  enum class Role : uint8_t {
    kInput,
    kWeight,  // An input that is known when the bundle is assembled, and so can be packed.
    kOutput,
    kLocal,   // Private to one thread.
    kStatus,  // An int32 that starts as 0 and is the kernel's KernelStatus.
  };
  static constexpr std::array<std::string_view, 5> kRoleNames = {"input", "weight", "output",
                                                                 "local", "status"};

  std::string name;
  Role role = Role::kLocal;
  TensorType type;
  // For a packed weight: the offset in the model's tensor of the element at i0, i1...
  std::optional<Expr> packed_from;

  bool is_argument() const { return role <= Role::kOutput; }
  bool is_read_only() const { return role <= Role::kWeight; }
};

enum class LoopMode : uint8_t {
  kSerial,
  kUnrolled,
  kVector,    // Innermost. Its iterations are the lanes of one vector.
  kParallel,  // Outermost. Its iterations are the kernel's tasks.
  // For the threads of a GPU's block, as in grid.h. On a CPU these are serial.
  kTeam,
  kThread,
};
inline constexpr std::array<std::string_view, 6> kLoopModeNames = {
    "serial", "unrolled", "vector", "parallel", "team", "thread"};

struct Loop {
  std::string name;
  Expr extent;
  bool reduces = false;
  LoopMode mode = LoopMode::kSerial;
  // How many iterations may overlap on a target with asynchronous copies. It never changes results.
  int64_t pipeline_depth = 1;
  // Ascending. Where a guard leaves no more than so many iterations, a shorter copy of the loop,
  // and of the stages that run just outside it, does them. It never changes results.
  std::vector<int64_t> tails;
};

// buffer = combiner(buffer, value), where a copy just stores the value. `initial` is stored before
// the first reducing loop. A stage works out all its values before it stores any, and they may
// read its own buffers, so several accumulators can depend on one another.
struct Assignment {
  std::string buffer;
  Scalar value;
  Scalar initial;
  Op combiner = Op::kCopy;
};

// A hint, given in each iteration of `loop`.
struct Prefetch {
  std::string loop;
  std::string buffer;
  Expr offset;  // In elements.
};

// A variable of a stage's store: `value`, clamped to below `extent`.
struct Pick {
  std::string name;
  Expr extent;
  Scalar value;
};

struct Stage {
  std::vector<Loop> loops;  // Outermost first.
  Bounds guards;            // Iterations where one fails are skipped: the tails that splits leave.
  Exprs index;              // Where every assignment stores.
  std::vector<Assignment> assignments;
  std::vector<Pick> picks;
  std::vector<Prefetch> prefetches;
  std::string host;  // The stage and the loop that it runs in, or empty.
  std::string at;
  // An instruction that does some of the innermost loops in one go, as in dot_product.h and
  // block_product.h.
  std::string instruction;

  // Set if the stage updates a buffer in place, so that the order of its iterations matters. A
  // schedule may only bind its independent loops.
  std::string ordered_name;

  // Other stages are named after the first buffer that they write.
  const std::string& name() const {
    return ordered_name.empty() ? assignments[0].buffer : ordered_name;
  }
  bool reduces() const { return assignments[0].initial != nullptr; }
  bool Writes(const std::string& buffer) const;
  bool HasLoop(const std::string& loop) const;
  // Throws an invalid-input error if there is no such loop.
  size_t PositionOf(const std::string& loop) const;

  void Visit(const std::function<void(const Scalar&)>& visit) const;
  std::vector<Scalar> Loads() const;
  void Rewrite(ScalarRewriter rewriter);
  void ChangeIndices(const std::function<Expr(const Expr&)>& change);
};

struct Kernel {
  std::vector<std::string> symbols;  // Dimensions that arrive at run time, in order.
  std::vector<Buffer> buffers;       // The arguments come first, in order.
  std::vector<Stage> stages;         // Each comes after those that it reads.
  int64_t threads = 1;               // That do each task together, on a GPU.

  // These throw an invalid-input error for an unknown name.
  const Buffer& buffer(const std::string& name) const;
  Buffer& buffer(const std::string& name);
  size_t PositionOf(const std::string& stage) const;
  const Stage& stage(const std::string& name) const { return stages[PositionOf(name)]; }
  Stage& stage(const std::string& name) { return stages[PositionOf(name)]; }

  const Buffer& BufferOf(const Stage& stage) const { return buffer(stage.assignments[0].buffer); }

  // The loops of other stages that enclose this one, outermost first.
  std::vector<Loop> LoopsAround(const Stage& stage) const;
  // Those, and then its own.
  std::vector<Loop> ScopeOf(const Stage& stage) const;
  Ranges RangesOf(const Stage& stage) const;
  // Where in its buffer a load of `stage` reads, in elements.
  Expr OffsetOf(const Stage& stage, const ScalarNode& load) const;
  // Whether `stage` runs inside `loop` of `host`, or is that host.
  bool IsInside(const Stage& stage, const std::string& host, const std::string& loop) const;
  // The size of the parallel range.
  Expr Tasks() const;
};

}  // namespace kiln
