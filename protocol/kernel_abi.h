// How the runtime calls generated code. Part of the bundle format: only ever append.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace kiln {

// Every kernel may read this many zero bytes. Padding is read from there, without a branch.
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

// Does tasks [begin, end) of the kernel's parallel range, which is not empty, and returns a
// KernelStatus. `scratch` belongs to the calling thread.
using KernelFunction = int32_t (*)(void* const* buffers, const int64_t* dimensions, void* scratch,
                                   int64_t begin, int64_t end, const KernelContext* context);

// A GPU kernel's entry point is this and the kernel's name. It gets one block for each task, and
// these parameters of 8 bytes: its buffers, each aligned to kGpuAlignment; its dimensions; scratch
// memory for all blocks; and the address of an int32, which it raises to its KernelStatus.
inline constexpr std::string_view kGpuEntryPrefix = "kiln_";
inline constexpr uint64_t kGpuAlignment = 16;

}  // namespace kiln
