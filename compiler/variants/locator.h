#pragma once

// Finds where in a graph a layer or a parameter of the original model is.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "compiler/variants/layers.h"
#include "compiler/variants/name_index.h"
#include "protocol/checkpoint/lora.h"

namespace kiln::compiler {

// The outputs of a layer, from `first` on, that one module computes. An exporter may have joined
// several modules into one layer.
struct Site {
  const Layer* layer;
  int64_t first = 0;
};

// An initializer that holds a parameter, or its transpose.
struct Home {
  std::string initializer;
  bool is_transposed = false;
};

// Returns the error for a tensor or a layer of a checkpoint that cannot be placed.
Error CannotPlace(const std::string& name, const std::string& reason);

// Its functions throw CannotPlace unless their answer is certain.
class Locator {
 public:
  // `base` has the parameters from which the model was exported. It may be empty, and must outlive
  // this object.
  Locator(ExportedModel model, const protocol::StoredTensors& base);

  const ExportedModel& model() const { return model_; }
  // Returns the base's entry for a parameter, or null.
  const protocol::StoredTensors::value_type* InBase(const std::string& name) const;
  // Returns the initializer that has a parameter's name, or null.
  const std::pair<const std::string, Initializer>* Namesake(const std::string& name) const;

  // Returns every place where a module runs. It goes by value if the base has the module's weight,
  // and otherwise by name.
  const std::vector<Site>& SitesOf(const std::string& module, const protocol::LoraLayer& lora);
  // Returns the places that apply this matrix, as it is or quantised.
  std::vector<Site> SitesHolding(const protocol::StoredTensor& matrix, bool has_inputs_first,
                                 Layer::Kind kind) const;
  // Returns the initializer for a tensor, by name. With `by_layer`, the name of a linear layer
  // serves too.
  Home HomeOf(const std::string& name, const protocol::StoredTensor& tensor, bool by_layer) const;

 private:
  std::vector<Site> SitesNamed(const std::string& module, Layer::Kind kind, int64_t inputs,
                               int64_t outputs) const;
  bool HoldSameWeights(const Layer& a, const Layer& b) const;
  Error NotFound(const std::string& name, const char* what) const;

  ExportedModel model_;
  std::vector<const protocol::StoredTensors::value_type*> base_;
  std::vector<const std::pair<const std::string, Initializer>*> initializers_;
  NameIndex base_names_;
  NameIndex initializer_names_;
  NameIndex layer_names_;
  std::map<std::string, std::vector<Site>> sites_;  // By the module, with its shape.
};

}  // namespace kiln::compiler
