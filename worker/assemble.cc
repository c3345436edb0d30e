#include "worker/assemble.h"

#include "artifacts/bundle_writer.h"
#include "compiler/ir/graph_text.h"
#include "compiler/passes/precomputation.h"
#include "protocol/message.h"

namespace kiln {

Digest Assemble(schema::Manifest::Reader manifest, const std::vector<WeightView>& weights,
                const std::function<Digest()>& source_digest, const std::filesystem::path& path,
                const std::function<void()>& check_in) {
  const auto bytes_of = [&](int64_t index) { return weights.at(index).bytes; };
  const std::string text = AsString(manifest.getPrecomputation());
  Precomputation precomputation(text.empty() ? Graph() : ParseGraph(text), bytes_of, check_in);
  const auto weight = [&](schema::WeightSource::Reader source) {
    return source.isModel() ? bytes_of(source.getModel())
                            : precomputation.Result(source.getPrecomputed());
  };
  return WriteBundle(manifest, {weight, check_in, source_digest}, path);
}

}  // namespace kiln
