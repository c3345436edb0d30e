#include "compiler/loop/grid.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "compiler/loop/block_product.h"
#include "compiler/loop/first_task.h"

namespace kiln::compiler {
namespace {

using Home = Placement::Home;
using Role = Buffer::Role;

constexpr int64_t kMaxPrivateElements = 64;

bool IsBound(const Loop& loop) { return loop.mode >= LoopMode::kTeam; }

template <typename... Parts>
void Need(bool condition, const Stage& stage, const Parts&... parts) {
  if (!condition) throw Unsupported("on a GPU, the stage ", stage.name(), " ", parts...);
}

Expr WholeChunks(const Expr& bytes) { return CeilDiv(bytes, kGpuChunkBytes) * kGpuChunkBytes; }

class GridPlanner {
 public:
  explicit GridPlanner(const Kernel& kernel) : kernel_(kernel) {}

  Grid Run() {
    for (const Stage& stage : kernel_.stages) {
      CheckLoops(stage);
      const bool is_private = IsPrivate(stage);
      if (ReducesAcrossThreads(stage) && kernel_.BufferOf(stage).role != Role::kStatus)
        PlanCombining(stage, is_private);
      for (const Assignment& each : stage.assignments) {
        const Buffer& buffer = kernel_.buffer(each.buffer);
        if (!buffer.is_argument() && !grid_.placements.contains(buffer.name))
          Place(stage, buffer, is_private);
      }
    }
    const size_t arguments = std::ranges::count_if(kernel_.buffers, &Buffer::is_argument);
    if (grid_.shared_bytes > kMaxSharedBytes ||
        arguments + kernel_.symbols.size() + 2 >= kMaxParameters)
      throw Unsupported("the kernel needs more shared memory or parameters than a GPU has");
    return std::move(grid_);
  }

 private:
  void CheckLoops(const Stage& stage) const {
    Need(stage.instruction.empty() || IsBlockInstruction(stage.instruction), stage,
         "cannot use the instruction ", stage.instruction);
    LoopMode last = LoopMode::kSerial;
    for (const Loop& loop : kernel_.ScopeOf(stage)) {
      if (!IsBound(loop)) continue;
      Need(std::exchange(last, loop.mode) < loop.mode, stage,
           "may have one thread loop, inside at most one team loop");
      Need(loop.mode != LoopMode::kTeam || (loop.extent.is_constant() && loop.extent != 0 &&
                                            kernel_.threads % loop.extent.value() == 0),
           stage, "cannot cut the block into ", loop.extent, " teams");
      Need(loop.mode != LoopMode::kTeam || stage.ordered_name.empty(), stage, "cannot have teams");
    }
  }

  bool IsPrivate(const Stage& stage) const {
    const Buffer& buffer = kernel_.BufferOf(stage);
    const auto spreads = [](const Loop& loop) { return IsBound(loop) && !loop.reduces; };
    const auto also_writes = [&](const Stage& other) {
      return &other != &stage && other.Writes(buffer.name);
    };
    return !buffer.is_argument() && stage.instruction.empty() &&
           std::ranges::none_of(stage.loops, spreads) &&
           std::ranges::none_of(kernel_.stages, also_writes) &&
           buffer.type.elements().is_constant() &&
           buffer.type.elements().value() <= kMaxPrivateElements;
  }

  // The warps of a team exchange their partial results through shared memory, behind a barrier.
  void PlanCombining(const Stage& stage, bool is_private) {
    const Assignment& only = stage.assignments[0];
    const ElementType type = only.value->type;
    Need(is_private && stage.assignments.size() == 1 &&
             only.initial->kind == ScalarNode::Kind::kConstant &&
             ElementText(type, only.initial->constant) ==
                 ElementText(type, IdentityOf(only.combiner, type)) &&
             std::ranges::count(stage.Loads(), only.buffer, &ScalarNode::name) == 0,
         stage, "cannot be combined across threads");
    const int64_t team = TeamSize(kernel_, stage);
    if (team <= kWarpThreads) return;
    Need(team == kernel_.threads, stage, "has teams that are larger than a warp");
    const Expr bytes = kernel_.BufferOf(stage).type.elements() * (team / kWarpThreads * 8);
    grid_.workspaces[stage.name()] = TakeShared(bytes.value());
  }

  int64_t TakeShared(int64_t bytes) {
    const int64_t start = std::exchange(next_shared_, WholeChunks(next_shared_ + bytes).value());
    grid_.shared_bytes = std::max(grid_.shared_bytes, next_shared_);
    return start;
  }

  void Place(const Stage& stage, const Buffer& buffer, bool is_private) {
    Placement& placement = grid_.placements[buffer.name] = {Home::kThread, buffer.type};
    if (IsHalf(buffer.type.element)) placement.stored.element = ElementType::kFloat32;
    if (is_private) return;
    Need(std::ranges::none_of(kernel_.LoopsAround(stage), IsBound), stage,
         "is too large for one thread, or spread over several");
    if (!stage.instruction.empty()) return PlaceProduct(stage, placement);
    const Expr bytes = placement.stored.bytes();
    if (bytes.is_constant() && next_shared_ + bytes.value() <= kMaxSharedBytes) {
      placement.home = Home::kShared;
      placement.offset = TakeShared(bytes.value());
    } else {
      placement.home = Home::kScratch;
      placement.offset = grid_.scratch_bytes;
      grid_.scratch_bytes = grid_.scratch_bytes + WholeChunks(bytes);
    }
  }

  // The ring shares memory with the buffers of later stages, and also with the result if the
  // product takes a single pass.
  void PlaceProduct(const Stage& stage, Placement& placement) {
    const auto runs_later = [&](const Stage& other) {
      return kernel_.BufferOf(other).role == Role::kStatus ||
             kernel_.IsInside(other, stage.host, stage.at);
    };
    Need(stage.host == kernel_.stages.back().name() &&
             std::all_of(&stage, &kernel_.stages.back(), runs_later),
         stage, "must run in the last, and before the stages that follow it");
    const BlockProduct product = *BlockProductOf(stage.instruction, kernel_, stage);
    placement.home = Home::kShared;
    placement.stored.shape.back() = product.ResultStride();
    placement.offset = TakeShared(placement.stored.bytes().value());
    const int64_t ring = product.passes == 1 ? placement.offset.value() : next_shared_;
    grid_.workspaces[stage.name()] = ring;
    grid_.shared_bytes = std::max(grid_.shared_bytes, ring + product.ring * product.StepBytes());
  }

  const Kernel& kernel_;
  Grid grid_;
  int64_t next_shared_ = 0;
};

}  // namespace

Grid PlanGrid(const Kernel& kernel) {
  for (const Stage& stage : kernel.stages) {
    for (const Bound& guard : stage.guards) {
      if (guard.index.Uses(kFirstTask))
        throw Unsupported("a GPU's block cannot keep ", stage.name(), " for the next");
    }
  }
  return GridPlanner(kernel).Run();
}

std::optional<std::string> LimitPassedOnGpu(const Kernel& kernel) try {
  PlanGrid(kernel);
  return std::nullopt;
} catch (const Error& error) {
  if (error.kind() != ErrorKind::kUnsupported) throw;
  return error.what();
}

int64_t TeamSize(const Kernel& kernel, const Stage& stage) {
  const std::vector<Loop> scope = kernel.ScopeOf(stage);
  const auto teams = std::ranges::find(scope, LoopMode::kTeam, &Loop::mode);
  return kernel.threads / (teams == scope.end() ? 1 : teams->extent.value());
}

bool ReducesAcrossThreads(const Stage& stage) {
  return std::ranges::any_of(
      stage.loops, [](const Loop& loop) { return loop.mode == LoopMode::kThread && loop.reduces; });
}

// Each iteration must store to its own elements, and may read only those or elements that no
// iteration writes.
bool IsIndependent(const Stage& stage, const std::string& loop) {
  const Expr variable = Expr::Variable(loop);
  const auto inner = std::span(stage.loops).subspan(stage.PositionOf(loop));
  const auto is_fixed = [&](const Expr& expr) {
    return std::ranges::none_of(inner, [&](const Loop& each) { return expr.Uses(each.name); }) &&
           stage.picks.empty();
  };
  const auto keeps_apart = [&](const Scalar& load) {
    for (size_t d = 0; stage.Writes(load->name) && d < stage.index.size(); ++d) {
      const Expr& stored = stage.index[d];
      const Expr& loaded = load->index[d];
      if (stored == variable ? loaded == variable
                             : is_fixed(stored) && Mod(stored - loaded, 2) == 1)
        return true;
    }
    return !stage.Writes(load->name);
  };
  return std::ranges::count(stage.index, variable) > 0 &&
         std::ranges::all_of(stage.Loads(), keeps_apart);
}

}  // namespace kiln::compiler
