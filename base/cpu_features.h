#pragma once

#include <string_view>

namespace kiln {

// Returns whether this process may use a CPU feature that a target names, such as "avx2". An
// unknown name gives false. Asking about AMX also requests permission from Linux to use the tile
// registers, which makes the process's signal frames larger.
bool CpuHas(std::string_view feature);

}  // namespace kiln
