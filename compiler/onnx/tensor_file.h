#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/element_type.h"

namespace kiln::compiler {

// A TensorProto in a file of its own, as in ONNX's test_data_set folders.
struct TensorFile {
  std::string name;  // It may be empty.
  ElementType type;
  std::vector<int64_t> shape;
  std::string bytes;
};

// Reads a serialised TensorProto. Throws an invalid-input error that names the file if it cannot be
// read or does not hold a supported tensor.
TensorFile ReadTensorFile(const std::filesystem::path& path);

}  // namespace kiln::compiler
