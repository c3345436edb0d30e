// The instrumentation behind the --print-ir, --time-passes and --pass-statistics flags.
#pragma once

#include <chrono>
#include <map>
#include <ostream>
#include <set>
#include <string>
#include <utility>

#include "compiler/passes/pass_manager.h"

namespace kiln::compiler {

// Prints the graph before or after the selected passes. `out` must outlive the printer.
class IrPrinter : public Instrumentation {
 public:
  struct Options {
    bool before = false;
    bool after = false;
    bool changed = false;          // Print after a pass only if it changed the graph.
    std::set<std::string> passes;  // The names of the passes to print at. Empty means all.
  };

  IrPrinter(Options options, std::ostream& out) : options_(std::move(options)), out_(out) {}

  void BeforePass(const Pass& pass, const Graph& graph) override;
  void AfterPass(const Pass& pass, const Graph& graph, bool changed) override;

 private:
  void Print(const char* when, const Pass& pass, const Graph& graph);

  Options options_;
  std::ostream& out_;
};

class PassTimer : public Instrumentation {
 public:
  void BeforePass(const Pass& pass, const Graph& graph) override;
  void AfterPass(const Pass& pass, const Graph& graph, bool changed) override;
  void Report(std::ostream& out) const;

 private:
  std::chrono::steady_clock::time_point start_;
  std::vector<std::pair<std::string, std::chrono::duration<double, std::milli>>> times_;
};

class PassStatistics : public Instrumentation {
 public:
  void BeforePass(const Pass& pass, const Graph& /*graph*/) override { pass_ = pass.name; }
  void ValueReplaced(Value /*from*/, Value /*to*/) override { Count("values replaced", 1); }
  void Count(const std::string& statistic, int64_t amount) override {
    counts_[pass_ + ": " + statistic] += amount;
  }
  void Report(std::ostream& out) const;

 private:
  std::string pass_;
  std::map<std::string, int64_t> counts_;
};

}  // namespace kiln::compiler
