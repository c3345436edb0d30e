#pragma once

// Turns the patterns for checkpoints and adapters into the variants of a model.

#include <string>
#include <vector>

#include "client/build/fleet_file.h"

namespace kiln::client {

struct NamedVariant {
  std::string name;
  Variation variation;
};

// Returns a variant for each checkpoint or adapter that is to be merged, or else just the model.
// `overrides` take precedence over the model's own choices. Throws an invalid-input error if a
// pattern matches nothing, or if the choices contradict one another.
std::vector<NamedVariant> VariantsOf(const ListedModel& model, const Choices& overrides);

}  // namespace kiln::client
