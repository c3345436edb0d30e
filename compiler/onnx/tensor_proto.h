#pragma once

#include <string>

#include "compiler/operators/element_types.h"

namespace onnx {
class TensorProto;
}

namespace kiln::compiler {

// In a stripped model, the external-data key whose value is a weight's index.
inline constexpr std::string_view kWeightKey = "kiln.weight";

// In a stripped model, the initializer that holds the default of an overridable input has this
// prefix before the input's name.
inline constexpr std::string_view kDefaultPrefix = "kiln.default:";
// In a stripped model, the initializer that holds a serialised schema::Metadata.
inline constexpr std::string_view kMetadataName = "kiln.metadata";

// Returns the data that is stored inside a tensor, in the format of `raw_data`, whichever field
// holds it.
std::string InlineBytes(const onnx::TensorProto& tensor);

}  // namespace kiln::compiler
