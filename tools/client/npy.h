#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "protocol/element_type.h"
#include "runtime/session.h"

namespace kiln {

// A tensor that owns its bytes.
struct Array {
  ElementType type = ElementType::kFloat32;
  std::vector<int64_t> shape;
  std::string bytes;  // Little-endian and row-major.

  TensorView View(const std::string& name) const { return {name, type, shape, bytes.data()}; }
};

// NumPy's .npy files, in either byte order and either axis order. NumPy has no bfloat16; it is
// the two-byte void type, as ml_dtypes saves it. Errors name the file.
Array ReadNpy(const std::filesystem::path& path);
void WriteNpy(const std::filesystem::path& path, const TensorView& view);

}  // namespace kiln
