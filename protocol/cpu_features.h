#pragma once

#include <string_view>

namespace kiln {

// Whether this process may use a feature that a target names. Asking about AMX also asks Linux for
// its registers, which makes the process's signal frames larger.
bool CpuHas(std::string_view feature);

}  // namespace kiln
