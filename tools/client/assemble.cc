#include "tools/client/assemble.h"

#include "artifacts/bundle_writer.h"
#include "compiler/ir/graph_text.h"
#include "compiler/reference/evaluate.h"
#include "protocol/message.h"

namespace kiln {

Digest Assemble(schema::Manifest::Reader manifest, const std::vector<WeightView>& weights,
                const std::filesystem::path& path, const std::function<void()>& check_in) {
  std::vector<std::string> precomputed;
  if (manifest.getPrecomputation().size() > 0) {
    const EvaluationHooks hooks{
        .weight = [&](int64_t index) { return weights.at(index).ToTensor(); },
        .observe = [&](const Node&, std::span<const Tensor>) { check_in(); }};
    for (const Tensor& tensor :
         Evaluate(ParseGraph(AsString(manifest.getPrecomputation())), {}, hooks))
      precomputed.push_back(tensor.Bytes());
  }
  const auto weight = [&](schema::WeightSource::Reader source) -> std::string_view {
    return source.isModel() ? weights.at(source.getModel()).bytes
                            : precomputed.at(source.getPrecomputed());
  };
  return WriteBundle(manifest, {weight, check_in}, path);
}

}  // namespace kiln
