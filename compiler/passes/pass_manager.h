#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "compiler/ir/graph.h"

namespace kiln::compiler {

// Receives a pass's reports of what it does. The base class ignores them.
class PassListener {
 public:
  virtual ~PassListener() = default;
  // Called when the uses of `from` are redirected to `to`. Both values are alive during the call.
  virtual void ValueReplaced(Value /*from*/, Value /*to*/) {}
  virtual void Count(const std::string& /*statistic*/, int64_t /*amount*/) {}
  // Called when a pass has to leave a node in a form that is slower than it should be.
  virtual void FellBack(const Node& /*node*/, const std::string& /*reason*/) {}
};

// A named transformation of a graph.
struct Pass {
  // A kModel pass runs on the model's graph and on each region of its control flow. A kEachGroup
  // pass runs on the region of each fusion group.
  enum class Scope : uint8_t { kModel, kEachGroup };

  std::string name;
  int level = 0;  // The lowest optimisation level at which the pass runs.
  // Returns whether it changed the graph.
  std::function<bool(Graph&, PassListener&)> run;
  Scope scope = Scope::kModel;
};

// Observes a whole pipeline. It is always shown the model's top-level graph, even for a pass that
// runs on regions.
class Instrumentation : public PassListener {
 public:
  virtual void BeforePass(const Pass& /*pass*/, const Graph& /*graph*/) {}
  virtual void AfterPass(const Pass& /*pass*/, const Graph& /*graph*/, bool /*changed*/) {}
};

inline constexpr int kHighestLevel = 2;

// Runs a list of passes over a graph, skipping those above its optimisation level.
class PassManager : private PassListener {
 public:
  explicit PassManager(int level) : level_(level) {}

  // Adds an observer, which must outlive the manager. Observers nest: the last one added is called
  // last before a pass and first after it.
  void Watch(Instrumentation& instrumentation) { watchers_.push_back(&instrumentation); }

  // Runs the passes in order, and verifies the graph after each pass that changes it. If
  // verification fails, throws an internal error that names the pass.
  void Run(const std::vector<Pass>& passes, Graph& graph);

 private:
  bool RunInScope(const Pass& pass, Graph& graph);
  void ValueReplaced(Value from, Value to) override;
  void Count(const std::string& statistic, int64_t amount) override;
  void FellBack(const Node& node, const std::string& reason) override;

  int level_;
  std::vector<Instrumentation*> watchers_;
};

}  // namespace kiln::compiler
