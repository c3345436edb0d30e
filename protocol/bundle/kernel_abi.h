// How the runtime calls generated code. This is part of the bundle format, so new entries may be
// appended, but existing ones must never change.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace kiln::protocol {

// The number of zero bytes that a kernel may read at KernelContext::zeros. Kernels read padding
// from there, which saves them a branch.
inline constexpr int64_t kZeroBytes = int64_t{64} * 1024;

// Functions of the C library that kernels call through KernelContext, so that code needs no
// relocation when it is loaded.
inline constexpr std::array<std::string_view, 17> kMathFunctions = {
    "exp",  "log",  "erf",  "tanh",  "sin",   "cos",   "tan", "asin", "acos",
    "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "pow", "fmod"};

// Functions of one argument ignore the second.
using MathFunction = double (*)(double, double);

struct KernelContext {
  const void* zeros;
  std::array<MathFunction, kMathFunctions.size()> math;
};

enum class KernelStatus : uint8_t { kOk = 0, kIndexOutOfRange = 1 };

// The entry point of a CPU kernel. It runs tasks [begin, end) of the kernel's parallel range, and
// returns a KernelStatus. The range must not be empty. `scratch` belongs to the calling thread.
using KernelFunction = int32_t (*)(void* const* buffers, const int64_t* dimensions, void* scratch,
                                   int64_t begin, int64_t end, const KernelContext* context);

// The name of a GPU kernel's entry point is this prefix followed by the kernel's name. It is
// launched with one block for each task, and takes these 8-byte parameters in order: its buffers,
// each aligned to kGpuAlignment; its dimensions; the scratch memory for all blocks; and the address
// of an int32, which it raises to its KernelStatus.
inline constexpr std::string_view kGpuEntryPrefix = "kiln_";
inline constexpr uint64_t kGpuAlignment = 16;

}  // namespace kiln::protocol
