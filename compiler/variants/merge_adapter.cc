#include "compiler/variants/merge_adapter.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/ir/scanner.h"
#include "protocol/checkpoint/elements.h"

namespace kiln::compiler {
namespace {

// One module's change to a weight, from the output `first` on.
struct Update {
  protocol::LoraLayer lora;
  int64_t first;
};

// `rows` has the module's weights as outputs by inputs.
void AddProduct(const protocol::LoraLayer& lora, std::span<float> rows) {
  const std::vector<float> down = protocol::FloatsOf(lora.down.type, lora.down.bytes);
  const std::vector<float> up = protocol::FloatsOf(lora.up.type, lora.up.bytes);
  const int64_t inputs = lora.inputs();
  const int64_t rank = lora.rank();
  std::vector<float> change(inputs);
  for (int64_t output = 0; output < lora.outputs(); ++output) {
    std::ranges::fill(change, 0);
    for (int64_t r = 0; r < rank; ++r) {
      const float factor = up[output * rank + r];
#pragma GCC ivdep
      for (int64_t i = 0; i < inputs; ++i) change[i] += factor * down[r * inputs + i];
    }
    const std::span<float> row = rows.subspan(output * inputs, inputs);
    for (int64_t i = 0; i < inputs; ++i) row[i] += lora.scale * change[i];
    if (!lora.magnitude) continue;
    const double length = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
    const double wanted = protocol::NumberAt(lora.magnitude->type, lora.magnitude->bytes, output);
    for (float& weight : row) weight = static_cast<float>(weight * wanted / length);
  }
}

// Returns the new weight as outputs by inputs.
std::string_view Merged(const WeightView& old, bool has_inputs_first,
                        const std::vector<Update>& updates, std::string& room) {
  std::string other;
  std::string_view bytes = old.Read(other);
  if (has_inputs_first) bytes = protocol::Transposed(bytes, old.type, old.shape[0], room);
  std::vector<float> rows = protocol::FloatsOf(old.type, bytes);
  old.Release();
  for (const auto& [lora, first] : updates)
    AddProduct(lora, std::span(rows).subspan(first * lora.inputs()));
  return room = protocol::BytesOfFloats(old.type, rows);
}

}  // namespace

void MergeLayers(const protocol::LoraAdapter& adapter, const std::vector<std::string>& unused,
                 Locator& locator, const Placement& placement, ModelFile& variant) {
  std::map<std::pair<size_t, bool>, std::vector<Update>> updates;  // By the weight and its order.
  for (const auto& [module, lora] : adapter.layers()) {
    if (protocol::MatchesTensor(unused, module)) continue;
    const std::vector<Site>& sites = locator.SitesOf(module, lora);
    std::set<std::string> done;
    for (const auto& [layer, first] : sites) {
      if (layer->is_quantised)
        throw CannotPlace(
            module,
            "its weight is quantised, so nothing can be merged into it; give --adapter-slots");
      const auto is_on_weight = [&](const Site& site) {
        return site.layer->weight == layer->weight;
      };
      if (std::ranges::count_if(sites, is_on_weight) !=
          locator.model().initializers.at(layer->weight).uses) {
        throw CannotPlace(
            module, Cat("its weight ", Quote(layer->weight),
                        " has another use, which merging would change too; give --adapter-slots"));
      }
      if (!done.insert(layer->weight).second) continue;
      std::vector<Update>& others =
          updates[{placement.IndexOf(layer->weight, module), layer->has_inputs_first}];
      if (std::ranges::count(others, first, &Update::first) > 0)
        throw CannotPlace(module, "another layer of the adapter has the same place");
      others.push_back({lora, first});
    }
  }
  for (const auto& [place, list] : updates)
    variant.Replace(place.first,
                    std::bind_front(Merged, variant.weights()[place.first], place.second, list),
                    place.second);
}

}  // namespace kiln::compiler
