#include "worker/jobs/assemble.h"

#include <map>
#include <optional>
#include <set>

#include "artifacts/bundle/bundle_writer.h"
#include "base/message.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/graph_text.h"
#include "compiler/passes/precomputation.h"
#include "worker/jobs/identity.h"

namespace kiln::worker {
namespace {

// One of a manifest's precomputations, which runs when a result is first needed.
struct LazyPrecomputation {
  explicit LazyPrecomputation(const std::string& text)
      : graph(compiler::ParseGraph(text)), digest(DigestOf(CompilerIdentity() + text)) {}

  compiler::Graph graph;
  Digest digest;
  std::optional<compiler::Precomputation> results;
};

// Supplies the sources of a manifest's recipes. Only one of the model's weights at a time is kept
// in memory, however large the model is.
class RecipeSources {
 public:
  RecipeSources(schema::Manifest::Reader manifest, const std::vector<compiler::WeightView>& weights,
                const std::function<void()>& check_in)
      : manifest_(manifest), weights_(weights), check_in_(check_in) {}

  std::string_view Bytes(schema::WeightSource::Reader source) {
    if (source.isModel()) return BytesOfWeight(source.getModel());
    LazyPrecomputation& lazy = PrecomputationOf(source);
    if (!lazy.results)
      lazy.results.emplace(std::move(lazy.graph),
                           std::bind_front(&RecipeSources::BytesOfWeight, this), check_in_);
    return lazy.results->Result(source.getPrecomputed());
  }

  Digest Identity(schema::WeightSource::Reader source) {
    if (source.isModel()) return weights_.at(source.getModel()).Identity();
    const LazyPrecomputation& lazy = PrecomputationOf(source);
    std::string text = Cat(lazy.digest.view(), source.getPrecomputed(), " ");
    for (const int64_t index :
         compiler::WeightsBehind(lazy.graph.outputs.at(source.getPrecomputed())))
      text += weights_.at(index).Identity().view();
    return DigestOf(text);
  }

  int64_t ColumnsOfTransposed(schema::WeightSource::Reader source) const {
    if (!source.isModel()) return 0;
    const compiler::WeightView& weight = weights_.at(source.getModel());
    return weight.computes_transpose ? weight.shape.at(1) : 0;
  }

  std::string_view Transpose(schema::WeightSource::Reader source) {
    return weights_.at(source.getModel()).compute(transpose_room_);
  }

  // The other outputs become scalars, which cost nothing.
  void Restrict(const std::vector<schema::WeightSource::Reader>& sources) {
    std::set<std::pair<uint32_t, size_t>> wanted;
    for (const auto source : sources) {
      if (source.isPrecomputed())
        wanted.emplace(source.getPrecomputation(), source.getPrecomputed());
    }
    for (auto& [number, lazy] : precomputations_) {
      for (size_t i = 0; i < lazy.graph.outputs.size(); ++i) {
        compiler::Value& output = lazy.graph.outputs[i];
        if (!wanted.contains({number, i})) output = compiler::Builder(lazy.graph).Scalar(output, 0);
      }
    }
  }

 private:
  std::string_view BytesOfWeight(int64_t index) {
    if (last_ == &weights_.at(index)) return bytes_;
    if (last_ != nullptr) last_->Release();
    bytes_ = weights_[index].Read(room_);
    last_ = &weights_[index];
    return bytes_;
  }

  LazyPrecomputation& PrecomputationOf(schema::WeightSource::Reader source) {
    const uint32_t number = source.getPrecomputation();
    if (!precomputations_.contains(number)) {
      precomputations_.emplace(number,
                               AsString(number == 0 ? manifest_.getPrecomputation()
                                                    : manifest_.getPrecomputations()[number - 1]));
    }
    return precomputations_.at(number);
  }

  schema::Manifest::Reader manifest_;
  const std::vector<compiler::WeightView>& weights_;
  const std::function<void()>& check_in_;
  std::map<uint32_t, LazyPrecomputation> precomputations_;
  const compiler::WeightView* last_ = nullptr;
  std::string_view bytes_;  // Those of the last weight.
  std::string room_;
  std::string transpose_room_;
};

}  // namespace

std::optional<Digest> Assemble(schema::Manifest::Reader manifest,
                               const std::vector<compiler::WeightView>& weights,
                               const std::function<Digest()>& source_digest,
                               const std::filesystem::path& path,
                               const std::function<void()>& check_in,
                               artifacts::WeightFolder* folder, bool hashes) {
  RecipeSources sources(manifest, weights, check_in);
  const artifacts::BundleInputs inputs{
      std::bind_front(&RecipeSources::Bytes, &sources),
      check_in,
      source_digest,
      std::bind_front(&RecipeSources::Identity, &sources),
      std::bind_front(&RecipeSources::Restrict, &sources),
      std::bind_front(&RecipeSources::ColumnsOfTransposed, &sources),
      std::bind_front(&RecipeSources::Transpose, &sources),
      hashes};
  return folder != nullptr ? artifacts::WriteSharingBundle(manifest, inputs, path, *folder)
                           : artifacts::WriteBundle(manifest, inputs, path);
}

}  // namespace kiln::worker
