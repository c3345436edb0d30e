#include "compiler/operators/op_table.h"

#include <algorithm>

namespace kiln::compiler {

Values OpRow::Translate(OnnxNode& node) const {
  return std::visit([&](auto function) { return Values{function(node)}; }, translate);
}

const std::vector<OpRow>& AllOps() {
  static const std::vector<OpRow> rows = [] {
    std::vector<OpRow> all;
    for (const auto& part : {ControlOps(),
                             DetectionOps(),
                             EinsumOps(),
                             ElementwiseOps(),
                             ExpertOps(),
                             FeatureOps(),
                             GroupedAttentionOps(),
                             IndexingOps(),
                             LinearAlgebraOps(),
                             LinearModelOps(),
                             MovementOps(),
                             PackedWeightOps(),
                             QuantizedOps(),
                             RandomOps(),
                             RecurrentOps(),
                             ReductionOps(),
                             SamplingOps(),
                             SequenceOps(),
                             SignalOps(),
                             TransformerOps(),
                             TransposedOps(),
                             TreeOps(),
                             WindowOps()}) {
      all.insert(all.end(), part.begin(), part.end());
    }
    std::ranges::sort(all, {}, &OpRow::name);
    return all;
  }();
  return rows;
}

std::string QualifiedName(std::string_view domain, std::string_view name) {
  return IsDefaultDomain(domain) ? std::string(name) : std::string(domain).append(".").append(name);
}

const OpRow* FindOp(std::string_view domain, std::string_view name) {
  const std::string qualified = QualifiedName(domain, name);
  const auto found = std::ranges::lower_bound(AllOps(), qualified, {}, &OpRow::name);
  return found != AllOps().end() && found->name == qualified ? &*found : nullptr;
}

Values FunctionBody(OnnxNode& n) {
  Values inputs;
  for (size_t i = 0; i < n.input_count(); ++i) inputs.push_back(n.HasInput(i) ? n.In(i) : Value());
  return n.ImportGraph("", inputs);
}

}  // namespace kiln::compiler
