#pragma once

namespace kiln::compiler {

// On a CPU, one call of a kernel runs several tasks in order, and its local buffers last from each
// to the next. This variable holds the first of those tasks. Only guards may use it.
inline constexpr const char* kFirstTask = "first_task";

}  // namespace kiln::compiler
