#include "artifacts/bundle/universal.h"

#include <deque>
#include <map>

#include "artifacts/bundle/bundle_writer.h"
#include "artifacts/bundle/pack.h"
#include "base/message.h"
#include "protocol/bundle/bundle_header.h"

namespace kiln::artifacts {
namespace {

// The one weight section of several manifests.
class UnitedWeights {
 public:
  // Adds the manifest's recipes, and makes `bundle`, a copy of its description, refer to them.
  void Add(schema::Manifest::Reader manifest, schema::Bundle::Builder bundle) {
    const uint32_t precomputation = NumberOf(manifest.getPrecomputation());
    std::map<uint64_t, uint64_t> moved;
    for (const auto& [recipe, bytes] : SizedRecipesOf(manifest)) {
      const schema::WeightSource::Reader source = recipe.getSource();
      const std::string origin = source.isModel()
                                     ? Cat(source.getModel())
                                     : Cat(precomputation, "/", source.getPrecomputed());
      const auto [entry, is_new] =
          known_.try_emplace(Cat(origin, ":", ArrangementOf(recipe)), end_);
      moved[recipe.getOffset()] = entry->second;
      if (!is_new) continue;
      auto& copy = recipes_.emplace_back(recipe);
      copy->setOffset(end_);
      copy->getSource().setPrecomputation(precomputation);
      end_ += bytes;
    }
    auto offsets = bundle.getWeightOffsets();
    for (uint32_t i = 0; i < offsets.size(); ++i) offsets.set(i, moved.at(offsets[i]));
  }

  void Write(schema::Manifest::Builder manifest) {
    auto list = manifest.initRecipes(recipes_.size());
    for (uint32_t i = 0; i < list.size(); ++i) list.setWithCaveats(i, *recipes_[i]);
    Fill(manifest.initPrecomputations(precomputations_.size()), precomputations_);
    manifest.setWeightBytes(end_);
  }

 private:
  uint32_t NumberOf(capnp::Text::Reader precomputation) {
    const size_t place =
        std::ranges::find(precomputations_, precomputation) - precomputations_.begin();
    if (place == precomputations_.size()) precomputations_.push_back(precomputation);
    return place + 1;
  }

  std::vector<capnp::Text::Reader> precomputations_;
  std::map<std::string, uint64_t> known_;
  std::deque<Draft<schema::Manifest::Recipe>> recipes_;
  uint64_t end_ = 0;
};

}  // namespace

std::string UniteManifests(std::span<const schema::Manifest::Reader> manifests) {
  Draft<schema::Manifest> united;
  united->setBundle(manifests[0].getBundle());
  auto others = united->getBundle().initOthers(manifests.size() - 1);
  UnitedWeights weights;
  std::string code;
  for (uint32_t i = 0; i < manifests.size(); ++i) {
    if (i > 0) others.setWithCaveats(i - 1, manifests[i].getBundle());
    schema::Bundle::Builder bundle = i == 0 ? united->getBundle() : others[i - 1];
    code.resize(protocol::AlignUp(code.size()));
    bundle.setCodeStart(code.size());
    code += AsView(manifests[i].getCode());
    weights.Add(manifests[i], bundle);
  }
  united->setCode(AsData(code));
  weights.Write(*united);
  return united.Bytes();
}

}  // namespace kiln::artifacts
