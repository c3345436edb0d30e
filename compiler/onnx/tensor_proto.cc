#include "compiler/onnx/tensor_proto.h"

#include <onnx/onnx_pb.h>

#include "base/error.h"

namespace kiln::compiler {

std::string InlineBytes(const onnx::TensorProto& tensor) {
  if (tensor.has_raw_data()) return tensor.raw_data();
  const ElementType type = PackedTypeOf(tensor.data_type()) != nullptr
                               ? ElementType::kUint8
                               : ElementTypeOf(tensor.data_type());
  std::string bytes;
  // Narrow types are kept in the low bytes of wider fields.
  const auto append = [&](const auto& values) {
    for (const auto value : values)
      bytes.append(reinterpret_cast<const char*>(&value), BytesOf(type));
  };
  switch (type) {
    case ElementType::kFloat32:
      append(tensor.float_data());
      break;
    case ElementType::kFloat64:
      append(tensor.double_data());
      break;
    case ElementType::kInt64:
      append(tensor.int64_data());
      break;
    case ElementType::kUint32:
    case ElementType::kUint64:
      append(tensor.uint64_data());
      break;
    default:
      append(tensor.int32_data());
  }
  return bytes;
}

}  // namespace kiln::compiler
