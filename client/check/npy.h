#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/element_type.h"
#include "runtime/session.h"

namespace kiln::client {

// A tensor that owns its bytes.
struct Array {
  ElementType type = ElementType::kFloat32;
  std::vector<int64_t> shape;
  std::string bytes;  // Little-endian and row-major.

  runtime::TensorView View(const std::string& name) const {
    return {name, type, shape, bytes.data()};
  }
};

// Read and write NumPy's .npy files. Either byte order and either axis order can be read. NumPy has
// no bfloat16, so that is the two-byte void type, as ml_dtypes saves it. Errors name the file.
Array ReadNpy(const std::filesystem::path& path);
void WriteNpy(const std::filesystem::path& path, const runtime::TensorView& view);

}  // namespace kiln::client
