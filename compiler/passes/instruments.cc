#include "compiler/passes/instruments.h"

#include <iomanip>

#include "compiler/ir/graph_text.h"

namespace kiln::compiler {

void IrPrinter::BeforePass(const Pass& pass, const Graph& graph) {
  if (options_.before) Print("before", pass, graph);
}

void IrPrinter::AfterPass(const Pass& pass, const Graph& graph, bool changed) {
  if (options_.after || (options_.changed && changed)) Print("after", pass, graph);
}

void IrPrinter::Print(const char* when, const Pass& pass, const Graph& graph) {
  if (options_.passes.empty() || options_.passes.contains(pass.name)) {
    out_ << "// " << when << " " << pass.name << "\n" << PrintGraph(graph);
  }
}

void PassTimer::BeforePass(const Pass& /*pass*/, const Graph& /*graph*/) {
  start_ = std::chrono::steady_clock::now();
}

void PassTimer::AfterPass(const Pass& pass, const Graph& /*graph*/, bool /*changed*/) {
  times_.emplace_back(pass.name, std::chrono::steady_clock::now() - start_);
}

void PassTimer::Report(std::ostream& out) const {
  for (const auto& [name, time] : times_) {
    out << std::fixed << std::setprecision(3) << std::setw(10) << time.count() << " ms  " << name
        << "\n";
  }
}

void PassStatistics::Report(std::ostream& out) const {
  for (const auto& [name, count] : counts_) out << std::setw(10) << count << "  " << name << "\n";
}

}  // namespace kiln::compiler
