#include "compiler/passes/pipeline.h"

#include "compiler/passes/assign_layouts.h"
#include "compiler/passes/broadcasts.h"
#include "compiler/passes/decompose.h"
#include "compiler/passes/fold_constants.h"
#include "compiler/passes/merge_common.h"
#include "compiler/passes/narrow_products.h"
#include "compiler/passes/precompute_weights.h"
#include "compiler/passes/rewrite.h"
#include "compiler/passes/separate_outputs.h"
#include "compiler/passes/simplify.h"

namespace kiln::compiler {

std::vector<Pass> GraphPasses(bool bfloat16_products) {
  return {
      {"remove-dead-code", 0, RemoveDeadCode},
      {"decompose", 0, Decompose},
      {"remove-dead-code", 0, RemoveDeadCode},
      {"multiply-quantized-bytes", 1, MultiplyQuantizedBytes},
      {"round-products", 0,
       [bfloat16_products](Graph& graph, PassListener& listener) {
         return bfloat16_products && RoundProductsToBFloat16(graph, listener);
       }},
      {"fold-constants", 1,
       [](Graph& graph, PassListener& listener) { return FoldConstants(graph, listener); }},
      {"simplify", 1, Simplify},
      {"make-broadcasts-explicit", 0, MakeBroadcastsExplicit},
      {"remove-needless-broadcasts", 1, RemoveNeedlessBroadcasts},
      {"merge-common", 1, MergeCommon},
      {"remove-dead-code", 0, RemoveDeadCode},
      {"precompute-weights", 0, PrecomputeWeights},
      {"assign-layouts", 2, AssignLayouts},
      {"separate-outputs", 0, SeparateOutputs},
      {"remove-dead-code", 0, RemoveDeadCode},
  };
}

}  // namespace kiln::compiler
