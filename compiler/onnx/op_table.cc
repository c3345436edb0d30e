#include "compiler/onnx/op_table.h"

#include <algorithm>

namespace kiln {

Values OpRow::Translate(OnnxNode& node) const {
  return std::visit([&](auto function) { return Values{function(node)}; }, translate);
}

const std::vector<OpRow>& AllOps() {
  static const std::vector<OpRow> rows = [] {
    std::vector<OpRow> all;
    for (const auto& part : {ElementwiseOps(), MovementOps(), ReductionOps(), WindowOps()}) {
      all.insert(all.end(), part.begin(), part.end());
    }
    std::ranges::sort(all, {}, &OpRow::name);
    return all;
  }();
  return rows;
}

const OpRow* FindOp(std::string_view domain, std::string_view name) {
  const auto found = std::ranges::lower_bound(AllOps(), name, {}, &OpRow::name);
  return IsDefaultDomain(domain) && found != AllOps().end() && found->name == name ? &*found
                                                                                   : nullptr;
}

}  // namespace kiln
