#include "compiler/variants/placement.h"

#include <algorithm>

#include "compiler/ir/scanner.h"
#include "compiler/onnx/tensor_proto.h"
#include "compiler/variants/likeness.h"
#include "protocol/checkpoint/elements.h"

namespace kiln::compiler {
namespace {

using protocol::StoredTensor;

bool HasSameValues(const StoredTensor& a, const StoredTensor& b) {
  const bool same =
      a.shape == b.shape && (a.type == b.type ? a.bytes == b.bytes
                                              : IsFloat(a.type) && IsFloat(b.type) &&
                                                    protocol::FloatsOf(a.type, a.bytes) ==
                                                        protocol::FloatsOf(b.type, b.bytes));
  for (const StoredTensor* tensor : {&a, &b}) {
    if (same && tensor->file != nullptr) tensor->file->Release(tensor->bytes);
  }
  return same;
}

// Makes a weight from runs of parameters. It holds no more than views of their files.
struct Recipe {
  ElementType type;
  std::vector<std::pair<Source, int64_t>> runs;
  protocol::StoredTensors parameters;

  std::string_view operator()(std::string& room) const {
    const auto find = [&](const std::string& name) -> auto& { return parameters.at(name); };
    if (runs.size() == 1) return runs[0].first.Evaluate(find, type, runs[0].second, room);
    room.clear();
    for (std::string part; const auto& [source, count] : runs)
      room += source.Evaluate(find, type, count, part);
    return room;
  }
};

}  // namespace

Placement::Placement(const ModelFile& model, const Locator& locator,
                     const protocol::StoredTensors& base, std::vector<std::string> frozen)
    : model_(model), locator_(locator), base_(base), frozen_(std::move(frozen)) {
  // The last weight is the metadata.
  for (const WeightView& weight : std::span(model.weights()).first(model.weights().size() - 1)) {
    const bool is_default = weight.name.starts_with(kDefaultPrefix);
    indices_.emplace(weight.name.substr(is_default ? kDefaultPrefix.size() : 0), weights_.size());
    weights_.push_back({weight.type, weight.shape, weight.bytes, weight.file});
  }
}

size_t Placement::IndexOf(const std::string& initializer, const std::string& name) const {
  if (indices_.count(initializer) != 1)
    throw CannotPlace(name, "its value is compiled into the code; export the model again");
  return indices_.find(initializer)->second;
}

void Placement::Apply(const protocol::StoredTensors& tensors, bool by_layer, ModelFile& variant) {
  Changes changes;
  std::map<size_t, std::string> named;
  std::set<size_t> given;  // The weights that have been found by name, changed or not.
  for (const auto& entry : tensors) {
    const auto& [name, tensor] = entry;
    if (const auto* old = locator_.InBase(name)) {
      if (old->second.shape != tensor.shape ||
          !protocol::IsConvertible(tensor.type, old->second.type)) {
        throw CannotPlace(
            name, Cat("it is ", tensor.type, "[", Join(tensor.shape), "], and the base's is ",
                      old->second.type, "[", Join(old->second.shape), "]"));
      }
      if (!HasSameValues(old->second, tensor) && !changes.emplace(old->first, &entry).second)
        throw CannotPlace(name, Cat(Quote(changes[old->first]->first), " has the same place"));
      continue;
    }
    if (const auto* own = locator_.Namesake(name);
        own != nullptr && HasSameValues(own->second.tensor, tensor)) {
      if (indices_.count(own->first) == 1) given.insert(IndexOf(own->first, name));
      continue;
    }
    const Home home = locator_.HomeOf(name, tensor, by_layer);
    const size_t index = IndexOf(home.initializer, name);
    given.insert(index);
    if (!named.emplace(index, name).second)
      throw CannotPlace(name, Cat(Quote(named[index]), " has the same place"));
    variant.Replace(index,
                    Recipe{weights_[index].type, {{{.tensor = name}, tensor.elements()}}, {entry}},
                    home.is_transposed);
  }
  // What an adapter saves is a copy for one module, so it is tied to nothing.
  for (const auto& [index, name] : by_layer ? std::map<size_t, std::string>() : named) {
    for (const size_t twin : TwinsOf(index)) {
      const std::string& other = model_.weights()[twin].name;
      if (!given.contains(twin) && locator_.InBase(other) == nullptr &&
          !protocol::MatchesTensor(frozen_, other)) {
        throw CannotPlace(name,
                          Cat("the model's ", Quote(other),
                              " may be a copy of it; give --base-weights to find it by value"));
      }
    }
  }
  if (!changes.empty()) PlaceByValue(changes, given, variant);
  // Even a checkpoint that equals the base needs the check, since the base may not be the export's.
  if (!base_.empty() && !by_layer && !tensors.empty())
    RequireAllExplained(changes.empty() ? tensors.begin()->first : changes.begin()->second->first,
                        given);
  if (!named.empty()) RequireNothingFolded(named.begin()->second, given);
}

const std::vector<Derivation>& Placement::derivations() {
  if (derivations_.empty()) derivations_ = DeriveWeights(weights_, base_);
  return derivations_;
}

// The scales of quantised weights are not suspect, because a change to those is found otherwise.
bool Placement::IsSuspect(size_t index) const {
  const std::string& name = model_.weights()[index].name;
  const bool is_scale = protocol::MatchesTensor({"*_scale*", "*_absmax"}, name) &&
                        std::ranges::any_of(locator_.model().layers, &Layer::is_quantised);
  return !is_scale && LooksLearned(weights_[index]) && !protocol::MatchesTensor(frozen_, name) &&
         (!IsParameterName(name) || locator_.InBase(name) != nullptr);
}

void Placement::RequireAllExplained(const std::string& name, const std::set<size_t>& given) {
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (!derivations()[i].runs.empty() || given.contains(i) || !IsSuspect(i)) continue;
    throw CannotPlace(
        name, Cat("the base weights do not explain the model's ", Quote(model_.weights()[i].name),
                  "; check that the model was exported from them, and give --frozen-weights "
                  "with that name if no changed tensor went into it"));
  }
}

void Placement::RequireNothingFolded(const std::string& name, const std::set<size_t>& given) {
  for (const auto& [other, index] : indices_) {
    const auto found = locator_.model().initializers.find(other);
    if (found == locator_.model().initializers.end() || !found->second.is_folded ||
        given.contains(index) || !IsSuspect(index) ||
        (!base_.empty() && !derivations()[index].runs.empty()))
      continue;
    throw CannotPlace(
        name, Cat("the exporter may have computed the model's ", Quote(other), " from it; give ",
                  base_.empty() ? "--base-weights, or " : "",
                  "--frozen-weights with that name if no changed tensor went into it"));
  }
}

// The parameters of different layers can be much alike, so a weight with a parameter's kind of name
// must be all but equal.
const std::vector<size_t>& Placement::TwinsOf(size_t index) {
  constexpr double kAllButEqual = 0.9999;
  const auto [entry, is_new] = twins_.try_emplace(index);
  for (size_t i = 0; is_new && i < weights_.size(); ++i) {
    const bool is_parameter = IsParameterName(model_.weights()[i].name);
    if (i != index &&
        Likeness(weights_[i], weights_[index]) > (is_parameter ? kAllButEqual : kAlike))
      entry->second.push_back(i);
  }
  return entry->second;
}

bool Placement::IsOwnWeight(const Source& source, size_t index) const {
  const auto* own = source.kind == Source::Kind::kCopy ? locator_.Namesake(source.tensor) : nullptr;
  return own != nullptr && indices_.count(own->first) == 1 &&
         indices_.find(own->first)->second == index &&
         own->second.tensor.elements() == base_.at(source.tensor).elements();
}

bool Placement::HasOwnWeight(const Source& source) const {
  const auto* own = locator_.Namesake(source.tensor);
  return source.kind == Source::Kind::kCopy && own != nullptr && indices_.count(own->first) == 1;
}

std::optional<Source> Placement::Choose(size_t index, const Run& run, const Changes& changes,
                                        const Parameters& parameters,
                                        std::set<std::string>& placed) const {
  std::vector<Source> sources = run.sources;
  const auto own =
      std::ranges::find_if(sources, [&](const auto& each) { return IsOwnWeight(each, index); });
  const bool is_named = own != sources.end();
  if (is_named) {
    // An exporter keeps only one of several parameters that are equal, and that has their uses too.
    const bool is_shared = locator_.Namesake(own->tensor)->second.uses > 1;
    std::erase_if(sources, [&](const Source& source) {
      return !IsOwnWeight(source, index) && (!is_shared || HasOwnWeight(source));
    });
  } else if (weights_[index].elements() == 1) {
    std::erase_if(sources, [&](const Source& source) { return HasOwnWeight(source); });
  }
  std::string changed;
  for (const Source& source : sources) {
    for (const std::string& input : source.Inputs()) {
      if (changes.contains(input)) changed = changes.at(*placed.insert(input).first)->first;
    }
  }
  if (changed.empty()) return std::nullopt;
  const std::string weight = Quote(model_.weights()[index].name);
  if (run.is_uniform && !is_named)
    throw CannotPlace(
        changed,
        Cat("its values in the base are too plain to tell whether it is the model's ", weight));
  std::string first_room;
  std::string room;
  const ElementType type = weights_[index].type;
  for (const Source& other : std::span(sources).subspan(1)) {
    if (other.Evaluate(parameters, type, run.count, room) !=
        sources[0].Evaluate(parameters, type, run.count, first_room)) {
      throw CannotPlace(
          changed, Cat("the model's ", weight, " may come from ", Quote(sources[0].Inputs()[0]),
                       " or from ", Quote(other.Inputs()[0]),
                       ", which the base's values do not tell apart; export a model whose "
                       "parameters all differ"));
    }
  }
  return sources[0];
}

void Placement::PlaceByValue(const Changes& changes, const std::set<size_t>& given,
                             ModelFile& variant) {
  const Parameters parameters = [&](const std::string& name) -> auto& {
    return changes.contains(name) ? changes.at(name)->second : base_.at(name);
  };
  std::set<std::string> placed;
  for (size_t i = 0; i < weights_.size(); ++i) {
    const Derivation& derivation = derivations()[i];
    if (given.contains(i)) continue;
    Recipe recipe{weights_[i].type};
    bool has_changed = false;
    for (const Run& run : derivation.runs) {
      const std::optional<Source> source = Choose(i, run, changes, parameters, placed);
      recipe.runs.emplace_back(source.value_or(run.sources[0]), run.count);
      has_changed |= source.has_value();
    }
    if (!has_changed) continue;
    for (const auto& [source, count] : recipe.runs) {
      for (const std::string& input : source.Inputs()) recipe.parameters[input] = parameters(input);
    }
    variant.Replace(i, std::move(recipe), derivation.is_transposed);
  }
  for (const auto& [parameter, change] : changes) {
    if (const std::string& hidden = HiddenFormOf(parameter); !hidden.empty()) {
      throw CannotPlace(change->first,
                        Cat("the model's ", Quote(hidden),
                            " seems to hold it in a form that Kiln cannot make again, such as a "
                            "quantised one; export the model again"));
    }
    if (!placed.contains(parameter)) {
      throw CannotPlace(
          change->first,
          "it has changed, and no weight of the model has the values that it has in the base; give "
          "--unused-weights if the model does not use it");
    }
  }
}

const std::string& Placement::HiddenFormOf(const std::string& parameter) {
  const auto [entry, is_new] = hidden_forms_.try_emplace(parameter);
  if (!is_new) return entry->second;
  const StoredTensor& tensor = base_.at(parameter);
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (derivations()[i].runs.empty() && Likeness(weights_[i], tensor) > kAlike &&
        !protocol::MatchesTensor(frozen_, model_.weights()[i].name))
      return entry->second = model_.weights()[i].name;
  }
  for (const Site& site : locator_.SitesHolding(tensor, false, Layer::Kind::kProduct)) {
    if (site.layer->is_quantised) entry->second = site.layer->weight;
  }
  return entry->second;
}

}  // namespace kiln::compiler
