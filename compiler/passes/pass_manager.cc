#include "compiler/passes/pass_manager.h"

#include <ranges>

#include "compiler/ir/verify.h"

namespace kiln::compiler {

void PassManager::Run(const std::vector<Pass>& passes, Graph& graph) {
  for (const Pass& pass : passes) {
    if (pass.level > level_) continue;
    for (Instrumentation* watcher : watchers_) watcher->BeforePass(pass, graph);
    const bool changed = RunInScope(pass, graph);
    for (Instrumentation* watcher : watchers_ | std::views::reverse)
      watcher->AfterPass(pass, graph, changed);
    try {
      if (changed) Verify(graph);
    } catch (const Error& error) {
      throw Internal("the pass ", pass.name, " broke the graph: ", error.what());
    }
  }
}

bool PassManager::RunInScope(const Pass& pass, Graph& graph) {
  bool changed = false;
  for (const auto& node : graph.nodes) {
    for (Graph& region : node->regions) {
      if (IsControl(node->op)) changed |= RunInScope(pass, region);
      if (node->op == Op::kGroup && pass.scope == Pass::Scope::kEachGroup)
        changed |= pass.run(region, *this);
    }
  }
  if (pass.scope == Pass::Scope::kModel) changed |= pass.run(graph, *this);
  return changed;
}

void PassManager::ValueReplaced(Value from, Value to) {
  for (Instrumentation* watcher : watchers_) watcher->ValueReplaced(from, to);
}

void PassManager::Count(const std::string& statistic, int64_t amount) {
  for (Instrumentation* watcher : watchers_) watcher->Count(statistic, amount);
}

void PassManager::FellBack(const Node& node, const std::string& reason) {
  for (Instrumentation* watcher : watchers_) watcher->FellBack(node, reason);
}

}  // namespace kiln::compiler
