#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "compiler/ir/graph.h"

namespace kiln {

// How a pass reports what it does.
class PassListener {
 public:
  virtual ~PassListener() = default;
  // Every use of `from` now reads `to`. Both are alive during the call.
  virtual void ValueReplaced(Value /*from*/, Value /*to*/) {}
  virtual void Count(const std::string& /*statistic*/, int64_t /*amount*/) {}
};

struct Pass {
  // A pass over the model also runs on each region of its control flow.
  enum class Scope : uint8_t { kModel, kEachGroup };

  std::string name;
  int level = 0;  // The least optimisation level that runs it.
  // Returns whether it changed the graph.
  std::function<bool(Graph&, PassListener&)> run;
  Scope scope = Scope::kModel;
};

// Watches a whole pipeline. The graph that it is shown is always the model's.
class Instrumentation : public PassListener {
 public:
  virtual void BeforePass(const Pass& /*pass*/, const Graph& /*graph*/) {}
  virtual void AfterPass(const Pass& /*pass*/, const Graph& /*graph*/, bool /*changed*/) {}
};

inline constexpr int kHighestLevel = 2;

class PassManager : private PassListener {
 public:
  explicit PassManager(int level) : level_(level) {}

  // `instrumentation` must outlive the manager. They nest: the last added is closest to the pass.
  void Watch(Instrumentation& instrumentation) { watchers_.push_back(&instrumentation); }

  // Verifies the graph after each pass that changes it; a failure is an internal error that names
  // the pass.
  void Run(const std::vector<Pass>& passes, Graph& graph);

 private:
  bool RunInScope(const Pass& pass, Graph& graph);
  void ValueReplaced(Value from, Value to) override;
  void Count(const std::string& statistic, int64_t amount) override;

  int level_;
  std::vector<Instrumentation*> watchers_;
};

}  // namespace kiln
