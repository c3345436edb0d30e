#pragma once

#include "compiler/onnx/model_source.h"
#include "compiler/partition/indexed_model.h"

namespace kiln::compiler {

// Adds to `types` what ONNX's own inference says about the outputs of one node, given the types of
// its inputs. It adds nothing for an operator that ONNX does not define.
void InferOutputTypes(const IndexedModel& model, int node, ModelSource& source, TypesByName& types);

}  // namespace kiln::compiler
