#pragma once

#include <onnx/onnx_pb.h>

namespace kiln::compiler {

// Returns a uint8 tensor named kMetadataName that holds a serialised schema::Metadata. For each
// output that a ZipMap makes, it has the property `kiln.labels.OUTPUT`, a JSON list of the labels.
// `adapter_slots` is a serialised schema::AdapterSlots, or empty.
//
// The tensor is padded to whole blocks, so that most edits of the metadata leave its size, and
// therefore the stripped model, as it is.
onnx::TensorProto MetadataOf(const onnx::ModelProto& model, std::string_view adapter_slots);

}  // namespace kiln::compiler
