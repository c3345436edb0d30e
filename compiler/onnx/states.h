// States are pairs of an input and an output of a model. The runtime keeps each output, and gives
// it to the next run as that input.
#pragma once

#include <string>
#include <vector>

#include "compiler/ir/model.h"
#include "compiler/operators/dimensions.h"

namespace onnx {
class ModelProto;
}

namespace kiln::compiler {

// Notes the model's states in it, so that they are part of its stripped form. Each request is
// "IN=OUT", or "auto" for all the inputs past* that have an output present*. Throws an
// invalid-input error if a request does not fit the model.
void PairStates(const std::vector<std::string>& requests, onnx::ModelProto& proto);

// Takes the noted states out of the inputs and the outputs of a model that has just been imported.
// Where a state's open dimension turns out to be fixed, or to be that of an ordinary input, this
// adds it to `shared`, and the model should be imported again.
void SetStatesApart(const onnx::ModelProto& proto, const Dimensions& dimensions, Model& model,
                    Substitution& shared);

}  // namespace kiln::compiler
