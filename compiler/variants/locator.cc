#include "compiler/variants/locator.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "compiler/ir/scanner.h"
#include "compiler/variants/likeness.h"
#include "protocol/checkpoint/elements.h"

namespace kiln::compiler {
namespace {

using protocol::StoredTensor;

// Returns whether a layer's row is `wanted`, as nearly as their types allow.
bool IsSameRow(const Layer& layer, const std::vector<float>& row, const std::vector<float>& wanted,
               bool is_rounded) {
  if (layer.is_quantised)
    return Correlation(row, wanted) > kAlike ||
           std::ranges::min(wanted) == std::ranges::max(wanted);
  const float share = is_rounded ? 0x1p-8 : 0;
  const float least = is_rounded ? 0x1p-23 : 0;
  return std::ranges::equal(row, wanted, [&](float a, float b) {
    return std::abs(a - b) <= share * std::abs(b) + least;
  });
}

Layer::Kind KindOf(const protocol::LoraLayer& lora) {
  if (lora.is_embedding) return Layer::Kind::kEmbedding;
  return lora.down.shape.size() > 2 ? Layer::Kind::kConvolution : Layer::Kind::kProduct;
}

}  // namespace

Error CannotPlace(const std::string& name, const std::string& reason) {
  return InvalidInput("cannot place ", Quote(name), ": ", reason);
}

Locator::Locator(ExportedModel model, const protocol::StoredTensors& base)
    : model_(std::move(model)) {
  for (const auto& entry : base) {
    base_names_.Add(entry.first, base_.size());
    base_.push_back(&entry);
  }
  for (const auto& entry : model_.initializers) {
    initializer_names_.Add(entry.first, initializers_.size());
    initializers_.push_back(&entry);
  }
  for (size_t i = 0; i < model_.layers.size(); ++i) {
    for (const std::string& name : model_.layers[i].names) layer_names_.Add(name, i);
  }
}

const protocol::StoredTensors::value_type* Locator::InBase(const std::string& name) const {
  const std::vector<size_t> found = base_names_.Find(name);
  return found.size() == 1 ? base_[found[0]] : nullptr;
}

const std::pair<const std::string, Initializer>* Locator::Namesake(const std::string& name) const {
  const std::vector<size_t> found = initializer_names_.Find(name);
  return found.size() == 1 ? initializers_[found[0]] : nullptr;
}

Error Locator::NotFound(const std::string& name, const char* what) const {
  return CannotPlace(name, Cat("the model has no one ", what, " of that name and shape",
                               base_.empty() ? "; give --base-weights to find it by value"
                                             : ", and the base weights do not have it",
                               ", or --unused-weights if the model does not use it"));
}

bool Locator::HoldSameWeights(const Layer& a, const Layer& b) const {
  const auto& all = model_.initializers;
  return a.weight == b.weight || (all.contains(a.weight) && all.contains(b.weight) &&
                                  all.at(a.weight).tensor.bytes == all.at(b.weight).tensor.bytes);
}

std::vector<Site> Locator::SitesNamed(const std::string& module, Layer::Kind kind, int64_t inputs,
                                      int64_t outputs) const {
  const auto fits = [&](const Layer& layer) {
    return layer.kind == kind && layer.inputs == inputs && layer.outputs == outputs;
  };
  std::vector<Site> sites;
  std::set<std::string> common;  // The names that all of them have.
  for (const size_t index : layer_names_.Find(module)) {
    const Layer& layer = model_.layers[index];
    if (!fits(layer)) continue;
    if (sites.empty()) common.insert(layer.names.begin(), layer.names.end());
    std::erase_if(common,
                  [&](const auto& name) { return std::ranges::count(layer.names, name) == 0; });
    sites.push_back({&layer});
    if (common.empty() || !HoldSameWeights(layer, *sites[0].layer)) return {};
  }
  for (const Layer& layer : model_.layers) {
    if (common.contains(layer.repeat_of) && fits(layer) &&
        HoldSameWeights(layer, *sites[0].layer) &&
        std::ranges::count(sites, &layer, &Site::layer) == 0)
      sites.push_back({&layer});
  }
  return sites;
}

// Joined modules are looked for at each multiple of the matrix's size from either end.
std::vector<Site> Locator::SitesHolding(const StoredTensor& matrix, bool has_inputs_first,
                                        Layer::Kind kind) const {
  constexpr int64_t kMostJoined = 64;
  if (matrix.shape.size() < 2 || matrix.bytes.empty() || !IsFloat(matrix.type)) return {};
  const int64_t outputs = matrix.shape[has_inputs_first ? 1 : 0];
  std::map<int64_t, std::vector<float>> probes;
  for (const int64_t row : {int64_t{0}, outputs / 3, outputs / 2, outputs - 1})
    probes[row] = RowOf(matrix, has_inputs_first, row);
  std::vector<Site> sites;
  for (const Layer& layer : model_.layers) {
    if (layer.kind != kind || !layer.row || layer.inputs != matrix.elements() / outputs ||
        layer.outputs / outputs > kMostJoined)
      continue;
    const bool is_rounded =
        !layer.is_quantised && model_.initializers.at(layer.weight).tensor.type != matrix.type;
    std::set<int64_t> firsts;
    for (int64_t first = 0; first + outputs <= layer.outputs; first += outputs)
      firsts.insert({first, layer.outputs - outputs - first});
    for (const int64_t first : firsts) {
      if (std::ranges::all_of(probes, [&](const auto& probe) {
            return IsSameRow(layer, layer.row(first + probe.first), probe.second, is_rounded);
          }))
        sites.push_back({&layer, first});
    }
  }
  return sites;
}

const std::vector<Site>& Locator::SitesOf(const std::string& module,
                                          const protocol::LoraLayer& lora) {
  const Layer::Kind kind = KindOf(lora);
  std::vector<Site>& sites = sites_[Cat(module, " ", int{static_cast<uint8_t>(kind)}, " ",
                                        lora.inputs(), " ", lora.outputs())];
  if (!sites.empty()) return sites;
  std::vector<Site> named = SitesNamed(module, kind, lora.inputs(), lora.outputs());
  const auto* base = InBase(module + ".weight");
  if (base == nullptr) {
    if (named.empty()) throw NotFound(module, "layer");
    return sites = std::move(named);
  }
  const StoredTensor& matrix = base->second;
  if (matrix.shape.size() < 2 || matrix.elements() != lora.inputs() * lora.outputs() ||
      (matrix.shape[0] != lora.inputs() && matrix.shape[0] != lora.outputs()))
    throw CannotPlace(
        module, Cat("its matrices do not fit the base's weight of [", Join(matrix.shape), "]"));
  const bool is_square = lora.inputs() == lora.outputs() && kind != Layer::Kind::kConvolution;
  std::vector<Site> found = SitesHolding(
      matrix, is_square ? lora.has_inputs_first : matrix.shape[0] != lora.outputs(), kind);
  // Names decide between modules that have equal weights, and where values cannot be compared.
  const auto is_confirmed = [&](const Site& site) {
    return !site.layer->row || std::ranges::count(found, site.layer, &Site::layer) > 0;
  };
  if (!named.empty() && std::ranges::all_of(named, is_confirmed)) return sites = std::move(named);
  if (found.empty()) {
    throw CannotPlace(
        module,
        "no layer of the model has the base's weight as it is; give --unused-weights if "
        "the model does not use it");
  }
  const auto is_twin = [&](const auto* other) {
    return other != base && other->second.bytes == matrix.bytes;
  };
  const auto is_elsewhere = [&](const Site& site) {
    return site.first != found[0].first || !HoldSameWeights(*site.layer, *found[0].layer);
  };
  if (std::ranges::any_of(found, is_elsewhere) ||
      (found.size() > 1 && std::ranges::any_of(base_, is_twin)))
    throw CannotPlace(module, "several layers of the model have the base's weight");
  return sites = std::move(found);
}

Home Locator::HomeOf(const std::string& name, const StoredTensor& tensor, bool by_layer) const {
  const auto* namesake = Namesake(name);
  if (namesake != nullptr && namesake->second.tensor.shape == tensor.shape) {
    const StoredTensor& own = namesake->second.tensor;
    const auto doubted = [&](const std::string& doubt) {
      return CannotPlace(name, doubt + "; give --base-weights to find it by value");
    };
    if (!protocol::IsConvertible(tensor.type, own.type))
      throw CannotPlace(name, Cat("it is ", tensor.type, ", and the model's is ", own.type));
    if (!namesake->second.doubt.empty()) throw doubted(namesake->second.doubt);
    if (own.shape.size() == 2 && own.shape[0] == own.shape[1] &&
        SampledCorrelation(own, tensor, true) >
            SampledCorrelation(own, tensor, false) + kAlike / 1.5)
      throw doubted("the model seems to hold its transpose");
    return {namesake->first};
  }
  constexpr std::string_view kEnding = ".weight";
  if (by_layer && name.ends_with(kEnding) && tensor.shape.size() == 2 && IsFloat(tensor.type)) {
    const std::vector<Site> sites =
        SitesNamed(name.substr(0, name.size() - kEnding.size()), Layer::Kind::kProduct,
                   tensor.shape[1], tensor.shape[0]);
    if (sites.size() == 1 && !sites[0].layer->is_quantised &&
        model_.initializers.at(sites[0].layer->weight).uses == 1)
      return {sites[0].layer->weight, sites[0].layer->has_inputs_first};
  }
  throw NotFound(name, "weight");
}

}  // namespace kiln::compiler
