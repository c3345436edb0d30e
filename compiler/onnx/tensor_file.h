#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "protocol/element_type.h"

namespace kiln {

// A TensorProto in a file of its own, as in ONNX's test_data_set folders.
struct TensorFile {
  std::string name;  // It may be empty.
  ElementType type;
  std::vector<int64_t> shape;
  std::string bytes;
};

// Throws an error that names the file.
TensorFile ReadTensorFile(const std::filesystem::path& path);

}  // namespace kiln
