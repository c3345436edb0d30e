#include "worker/jobs/assemble.h"

#include <map>

#include "artifacts/bundle/bundle_writer.h"
#include "base/message.h"
#include "compiler/ir/graph_text.h"
#include "compiler/passes/precomputation.h"

namespace kiln::worker {
namespace {

// Supplies the sources of a manifest's recipes. Only one of the model's weights at a time is kept
// in memory, however large the model is.
class RecipeSources {
 public:
  RecipeSources(schema::Manifest::Reader manifest, const std::vector<compiler::WeightView>& weights,
                const std::function<void()>& check_in)
      : manifest_(manifest), weights_(weights), check_in_(check_in) {}

  std::string_view Bytes(schema::WeightSource::Reader source) {
    return source.isModel() ? BytesOfWeight(source.getModel())
                            : PrecomputationOf(source).Result(source.getPrecomputed());
  }

  Digest Identity(schema::WeightSource::Reader source) {
    if (source.isModel()) return IdentityOfWeight(source.getModel());
    const auto rounded = PrecomputationOf(source).RoundedWeightOf(source.getPrecomputed());
    return rounded ? DigestOf(Cat("bfloat16 of ", IdentityOfWeight(*rounded).view()))
                   : DigestOfWeight(Bytes(source));
  }

 private:
  std::string_view BytesOfWeight(int64_t index) {
    if (last_ == &weights_.at(index)) return bytes_;
    if (last_ != nullptr) last_->Release();
    bytes_ = weights_[index].Read(room_);
    last_ = &weights_[index];
    return bytes_;
  }

  Digest IdentityOfWeight(int64_t index) {
    return weights_.at(index).digest->Get([&] { return DigestOfWeight(BytesOfWeight(index)); });
  }

  compiler::Precomputation& PrecomputationOf(schema::WeightSource::Reader source) {
    const uint32_t number = source.getPrecomputation();
    if (!precomputations_.contains(number)) {
      const std::string text = AsString(number == 0 ? manifest_.getPrecomputation()
                                                    : manifest_.getPrecomputations()[number - 1]);
      precomputations_.try_emplace(number, compiler::ParseGraph(text),
                                   std::bind_front(&RecipeSources::BytesOfWeight, this), check_in_);
    }
    return precomputations_.at(number);
  }

  schema::Manifest::Reader manifest_;
  const std::vector<compiler::WeightView>& weights_;
  const std::function<void()>& check_in_;
  std::map<uint32_t, compiler::Precomputation> precomputations_;
  const compiler::WeightView* last_ = nullptr;
  std::string_view bytes_;  // Those of the last weight.
  std::string room_;
};

}  // namespace

Digest Assemble(schema::Manifest::Reader manifest, const std::vector<compiler::WeightView>& weights,
                const std::function<Digest()>& source_digest, const std::filesystem::path& path,
                const std::function<void()>& check_in, artifacts::WeightFolder* folder) {
  RecipeSources sources(manifest, weights, check_in);
  const artifacts::BundleInputs inputs{std::bind_front(&RecipeSources::Bytes, &sources), check_in,
                                       source_digest,
                                       std::bind_front(&RecipeSources::Identity, &sources)};
  return folder != nullptr ? artifacts::WriteSharingBundle(manifest, inputs, path, *folder)
                           : artifacts::WriteBundle(manifest, inputs, path);
}

}  // namespace kiln::worker
