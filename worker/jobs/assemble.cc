#include "worker/jobs/assemble.h"

#include "artifacts/bundle/bundle_writer.h"
#include "base/message.h"
#include "compiler/ir/graph_text.h"
#include "compiler/passes/precomputation.h"

namespace kiln::worker {

Digest Assemble(schema::Manifest::Reader manifest, const std::vector<compiler::WeightView>& weights,
                const std::function<Digest()>& source_digest, const std::filesystem::path& path,
                const std::function<void()>& check_in) {
  // Only one weight at a time is kept in memory, however large the model is.
  const compiler::WeightView* last = nullptr;
  const auto bytes_of = [&](int64_t index) {
    if (last != nullptr && last->file != nullptr) last->file->Release(last->bytes);
    last = &weights.at(index);
    return last->bytes;
  };
  const std::string text = AsString(manifest.getPrecomputation());
  compiler::Precomputation precomputation(
      text.empty() ? compiler::Graph() : compiler::ParseGraph(text), bytes_of, check_in);
  const auto weight = [&](schema::WeightSource::Reader source) {
    return source.isModel() ? bytes_of(source.getModel())
                            : precomputation.Result(source.getPrecomputed());
  };
  return artifacts::WriteBundle(manifest, {weight, check_in, source_digest}, path);
}

}  // namespace kiln::worker
