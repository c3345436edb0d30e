#include "compiler/onnx/tensor_proto.h"

#include <onnx/onnx_pb.h>

#include "base/error.h"

namespace kiln::compiler {

ElementType ElementTypeOf(int onnx_type) {
  if (const std::optional<ElementType> type = ElementTypeNumbered(onnx_type)) return *type;
  Require(onnx_type != 0 && onnx::TensorProto::DataType_IsValid(onnx_type), onnx_type,
          " is not an element type");
  throw Unsupported("the element type ", onnx::TensorProto::DataType_Name(onnx_type),
                    " is not supported");
}

std::string InlineBytes(const onnx::TensorProto& tensor) {
  if (tensor.has_raw_data()) return tensor.raw_data();
  const ElementType type = ElementTypeOf(tensor.data_type());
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
