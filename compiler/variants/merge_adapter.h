#pragma once

#include <string>
#include <vector>

#include "compiler/variants/placement.h"

namespace kiln::compiler {

// Adds the changes of an adapter's layers to the weights of `variant`, apart from the layers that
// `unused` matches. Throws CannotPlace if a weight is quantised, or has another use too. The
// adapter must outlive `variant`.
void MergeLayers(const protocol::LoraAdapter& adapter, const std::vector<std::string>& unused,
                 Locator& locator, const Placement& placement, ModelFile& variant);

}  // namespace kiln::compiler
