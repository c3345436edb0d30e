#pragma once

#include <string>

#include "base/element_type.h"

namespace onnx {
class TensorProto;
}

namespace kiln::compiler {

// In a stripped model, the external-data key whose value is a weight's index.
inline constexpr std::string_view kWeightKey = "kiln.weight";

// Converts one of ONNX's data type numbers. Throws an unsupported error that names the type if Kiln
// lacks it, and an invalid-input error if the number is not a type.
ElementType ElementTypeOf(int onnx_type);

// Returns the data that is stored inside a tensor, in the format of `raw_data`, whichever field
// holds it.
std::string InlineBytes(const onnx::TensorProto& tensor);

}  // namespace kiln::compiler
