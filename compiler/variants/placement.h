#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "compiler/onnx/model_file.h"
#include "compiler/variants/derivations.h"
#include "compiler/variants/locator.h"

namespace kiln::compiler {

// Puts the tensors of checkpoints in the place of a model's weights. What it learns about the model
// serves all of them.
class Placement {
 public:
  // `base` is as for Locator. `frozen` has patterns for the weights that no changed tensor went
  // into. The first three arguments must outlive this object.
  Placement(const ModelFile& model, const Locator& locator, const protocol::StoredTensors& base,
            std::vector<std::string> frozen);

  // Replaces the weights of `variant`, a copy of the model, that the tensors change. A tensor is
  // placed by value if the base has it, and otherwise by name. This throws CannotPlace for a
  // changed tensor that the model may hold in a place or a form that is not certain. The tensors
  // must outlive `variant`. `by_layer` is as for Locator::HomeOf.
  void Apply(const protocol::StoredTensors& tensors, bool by_layer, ModelFile& variant);

  // Throws CannotPlace, for `name`, if the exporter may have computed a weight from parameters, as
  // it does where a layer is applied to a constant. The weights in `given` have known values.
  void RequireNothingFolded(const std::string& name, const std::set<size_t>& given = {});

  // Returns the index of the weight that an initializer has become. Throws CannotPlace, for the
  // tensor `name`, if its value is compiled into the code.
  size_t IndexOf(const std::string& initializer, const std::string& name) const;

 private:
  // The changed tensors, by the names that the base has for them, each with its own name.
  using Changes = std::map<std::string, protocol::StoredTensors::const_pointer>;

  const std::vector<Derivation>& derivations();
  // Returns whether a weight that the base does not explain may come from parameters all the same.
  bool IsSuspect(size_t index) const;
  void RequireAllExplained(const std::string& name, const std::set<size_t>& given);
  void PlaceByValue(const Changes& changes, const std::set<size_t>& given, ModelFile& variant);
  // Returns the source of a run that has changed, or nothing if it keeps its values.
  std::optional<Source> Choose(size_t index, const Run& run, const Changes& changes,
                               const Parameters& parameters, std::set<std::string>& placed) const;
  bool IsOwnWeight(const Source& source, size_t index) const;
  bool HasOwnWeight(const Source& source) const;
  // Returns a weight without a derivation that may hold the base's parameter in another form.
  const std::string& HiddenFormOf(const std::string& parameter);
  // Returns the weights that may hold another form of the one with this index.
  const std::vector<size_t>& TwinsOf(size_t index);

  const ModelFile& model_;
  const Locator& locator_;
  const protocol::StoredTensors& base_;
  std::vector<std::string> frozen_;
  std::vector<protocol::StoredTensor> weights_;
  std::multimap<std::string, size_t> indices_;
  std::vector<Derivation> derivations_;  // Once needed.
  std::map<std::string, std::string> hidden_forms_;
  std::map<size_t, std::vector<size_t>> twins_;
};

}  // namespace kiln::compiler
