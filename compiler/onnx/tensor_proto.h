#pragma once

#include <string>

#include "protocol/element_type.h"

namespace onnx {
class TensorProto;
}

namespace kiln {

// In a stripped model, the external-data key whose value is a weight's index.
inline constexpr std::string_view kWeightKey = "kiln.weight";

// Throws an unsupported error that names ONNX's type.
ElementType ElementTypeOf(int onnx_type);

// The data that a tensor holds in any of its fields, as raw data would hold it.
std::string InlineBytes(const onnx::TensorProto& tensor);

}  // namespace kiln
