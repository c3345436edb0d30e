#include "compiler/loop/verify_kernel.h"

#include <algorithm>
#include <bit>

#include "compiler/loop/dot_product.h"
#include "compiler/loop/first_task.h"
#include "compiler/loop/grid.h"
#include "protocol/bundle/routines.h"

namespace kiln::compiler {
namespace {

constexpr int64_t kMaxUnrolledCopies = 4096;

// Returns whether no two iterations of a loop of an ordered stage touch the same element. That
// holds if the stage reads no other element of its buffer, and one axis of the store moves with the
// loop and with nothing inside it.
bool StoresApart(const Stage& stage, const Loop& loop) {
  const auto inner = std::span(stage.loops).subspan(stage.PositionOf(loop.name) + 1);
  const auto separates = [&](const Expr& index) {
    Expr stride;
    const auto is_used = [&](const auto& variable) { return index.Uses(variable.name); };
    return IsLinearIn(index, loop.name, &stride) && stride == 1 &&
           std::ranges::none_of(inner, is_used) && std::ranges::none_of(stage.picks, is_used);
  };
  return std::ranges::any_of(stage.index, separates) &&
         std::ranges::none_of(stage.Loads(),
                              [&](const Scalar& load) { return stage.Writes(load->name); });
}

void VerifyLoops(const Kernel& kernel, const Stage& stage) {
  int64_t copies = 1;
  for (const Loop& loop : stage.loops) {
    Require(
        !loop.reduces || stage.reduces() || kernel.BufferOf(stage).role == Buffer::Role::kStatus,
        "the loop ", loop.name, " reduces, and there is no initial value");
    Require(loop.tails.empty() || (std::ranges::is_sorted(loop.tails) && loop.tails[0] > 0 &&
                                   ProveAtMost(loop.tails.back() + 1, loop.extent) &&
                                   !loop.reduces && loop.mode <= LoopMode::kUnrolled),
            "the loop ", loop.name, " cannot have those tails");
    if (!stage.ordered_name.empty() &&
        (loop.mode == LoopMode::kVector || loop.mode == LoopMode::kParallel))
      Require(StoresApart(stage, loop), "the iterations of ", loop.name,
              " cannot run at the same time");
    if (loop.mode == LoopMode::kUnrolled) {
      Require(loop.extent.is_constant() && loop.extent.value() <= kMaxUnrolledCopies / copies,
              "the loop ", loop.name, " is too long to unroll");
      copies *= std::max<int64_t>(loop.extent.value(), 1);
    } else if (loop.mode == LoopMode::kVector) {
      Require(&loop == &stage.loops.back() && loop.extent.is_constant() &&
                  loop.extent.value() > 0 && loop.extent.value() <= kMaxLanes,
              "the vector loop ", loop.name, " must be innermost, with 1 to ", kMaxLanes,
              " iterations");
      Require(!loop.reduces ||
                  std::ranges::all_of(stage.assignments, IsCombiner, &Assignment::combiner),
              "the lanes of ", loop.name, " cannot be combined");
      // A loop of one iteration may have left the index before it was split.
      const auto uses_lanes = [&](const Expr& expr) { return expr.Uses(loop.name); };
      Require(loop.reduces || loop.extent == 1 || std::ranges::any_of(stage.index, uses_lanes),
              "the lanes of ", loop.name, " would all store the same element");
    } else if (loop.mode == LoopMode::kParallel) {
      const auto writes_output = [&](const Stage& other) {
        return kernel.BufferOf(other).role == Buffer::Role::kOutput;
      };
      Require(&loop == stage.loops.data() && stage.host.empty() && !loop.reduces &&
                  writes_output(stage) && std::ranges::count_if(kernel.stages, writes_output) == 1,
              "the parallel loop ", loop.name,
              " must be the outermost of the only stage that writes an output, and not reduce");
    } else if (loop.mode != LoopMode::kSerial) {
      const bool combines =
          loop.mode == LoopMode::kThread &&
          std::ranges::all_of(stage.assignments, IsCombiner, &Assignment::combiner);
      Require(
          loop.reduces ? combines : stage.ordered_name.empty() || IsIndependent(stage, loop.name),
          "the iterations of ", loop.name, " cannot run at the same time");
    }
  }
}

void VerifyVariables(const Kernel& kernel, const Stage& stage) {
  std::set<std::string> scope(kernel.symbols.begin(), kernel.symbols.end());
  const auto require_known = [&](const Exprs& exprs) {
    std::set<std::string> used;
    for (const Expr& expr : exprs) expr.CollectVariables(used);
    for (const std::string& name : used)
      Require(scope.contains(name), "the variable ", name, " is not in scope");
  };
  for (const Loop& loop : kernel.ScopeOf(stage)) require_known({loop.extent});
  for (const Loop& loop : kernel.ScopeOf(stage))
    Require(scope.insert(loop.name).second, "the variable ", loop.name, " is declared twice");
  for (const Pick& pick : stage.picks) {
    Require(pick.value->type == ElementType::kInt64 && !stage.ordered_name.empty(),
            "only an ordered stage picks, and only an int64");
    scope.insert(pick.name);
  }
  require_known(stage.index);
  for (const Loop& loop : stage.loops) {
    const auto uses = [&](const Expr& expr) { return expr.Uses(loop.name); };
    Require(!loop.reduces || std::ranges::none_of(stage.index, uses),
            "the store depends on the reducing loop ", loop.name);
  }
  for (const Bound& guard : stage.guards)
    require_known({Substitute(guard.index, {{kFirstTask, 0}}), guard.extent});
  for (const Prefetch& prefetch : stage.prefetches) {
    stage.PositionOf(prefetch.loop);
    require_known({prefetch.offset});
  }
  stage.Visit([&](const Scalar& scalar) {
    if (scalar->kind == ScalarNode::Kind::kLet) scope.insert(scalar->name);
  });
  stage.Visit([&](const Scalar& scalar) {
    require_known(scalar->index);
    for (const Bound& bound : scalar->bounds) require_known({bound.index, bound.extent});
  });
}

void VerifyAccesses(const Kernel& kernel, const Stage& stage) {
  for (const Assignment& assignment : stage.assignments) {
    const Buffer& buffer = kernel.buffer(assignment.buffer);
    const ElementType type = buffer.type.element;
    Require(!buffer.is_read_only() && buffer.type.rank() == stage.index.size() &&
                assignment.value->type == type &&
                (!assignment.initial || assignment.initial->type == type) &&
                (assignment.combiner == Op::kCopy || IsCombiner(assignment.combiner)),
            "cannot store that into ", buffer.name);
  }
  for (const Scalar& load : stage.Loads()) {
    const Buffer& buffer = kernel.buffer(load->name);
    Require(buffer.type.rank() == load->index.size() && buffer.type.element == load->type,
            "a load does not fit ", buffer.name);
    if (buffer.is_read_only() || stage.Writes(buffer.name)) continue;
    const Stage* producer = std::find_if(kernel.stages.data(), &stage, [&](const Stage& other) {
      return other.Writes(buffer.name);
    });
    Require(producer != &stage &&
                (producer->host.empty() || kernel.IsInside(stage, producer->host, producer->at)),
            buffer.name, " is read where it has not been computed");
  }
}

}  // namespace

void VerifyKernel(const Kernel& kernel) {
  Require(kernel.threads <= kMaxThreads && kernel.threads > 0 &&
              std::has_single_bit<uint64_t>(kernel.threads),
          "the threads must be a power of two up to ", kMaxThreads);
  std::set<std::string> names;
  for (const Buffer& buffer : kernel.buffers)
    Require(names.insert(buffer.name).second, "the buffer ", buffer.name, " is declared twice");
  Require(std::ranges::is_partitioned(kernel.buffers, &Buffer::is_argument),
          "the arguments must come first");
  if (const auto& call = kernel.call) {
    const bool exists =
        !call->group.empty() || std::ranges::count(protocol::kRoutines, call->routine) > 0;
    Require(kernel.stages.empty() && exists, "there is no routine ", call->routine,
            ", or the kernel has stages too");
    for (const int64_t operand : call->operands)
      Require(operand >= 0 && operand < std::ssize(kernel.buffers), "the call has no buffer ",
              operand);
  }
  // Hosts are checked first, because every other check follows the chain of hosts.
  for (size_t i = 0; i < kernel.stages.size(); ++i) {
    const Stage& stage = kernel.stages[i];
    Require(kernel.PositionOf(stage.name()) == i, "two stages are named ", stage.name());
    if (stage.host.empty()) continue;
    const Stage& host = kernel.stage(stage.host);
    Require(&host > &stage && host.loops[host.PositionOf(stage.at)].mode != LoopMode::kVector,
            "the stage ", stage.name(), " cannot run at ", stage.at, " of ", stage.host);
  }
  for (const Stage& stage : kernel.stages) {
    try {
      VerifyLoops(kernel, stage);
      VerifyVariables(kernel, stage);
      VerifyAccesses(kernel, stage);
      Require(stage.instruction.empty() || CanUse(stage.instruction, kernel, stage),
              "there is no instruction ", stage.instruction, " that does its work");
    } catch (const Error& error) {
      throw error.In("stage " + stage.name());
    }
  }
}

}  // namespace kiln::compiler
