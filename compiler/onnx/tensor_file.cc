#include "compiler/onnx/tensor_file.h"

#include <onnx/onnx_pb.h>

#include <climits>

#include "base/error.h"
#include "base/mapped_file.h"
#include "compiler/onnx/tensor_proto.h"
#include "protocol/bundle/describe.h"

namespace kiln::compiler {

TensorFile ReadTensorFile(const std::filesystem::path& path) try {
  const MappedFile file(path);
  onnx::TensorProto proto;
  const bool parsed = file.Read([&](std::string_view bytes) {
    return bytes.size() <= INT_MAX && proto.ParseFromString(bytes);
  });
  Require(parsed && proto.has_data_type(), "it is no ONNX tensor");
  Require(proto.data_location() != onnx::TensorProto::EXTERNAL, "its data must be in the file");
  TensorFile tensor{proto.name(),
                    ElementTypeOf(proto.data_type()),
                    {proto.dims().begin(), proto.dims().end()},
                    InlineBytes(proto)};
  protocol::RequireBytesOfShape(tensor.type, tensor.shape, tensor.bytes.size());
  return tensor;
} catch (const Error& error) {
  throw InvalidInput(path.string(), ": ", error.what());
}

}  // namespace kiln::compiler
