#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace kiln::compiler {

// What schedules and code generation know of a machine. Cache sizes and counts of multiprocessors
// are nominal, so that similar machines share kernels.
struct Target {
  enum class Architecture : uint8_t { kX86, kArm, kCuda };

  std::string_view name;  // On x86 it starts with the level, which is LLVM's name for the CPU.
  Architecture architecture;
  int vector_bytes;
  int vector_registers;
  bool has_fma;
  bool has_cheap_masks;  // A masked load or store costs about the same as a plain one.
  int64_t l2_bytes;
  std::string_view features;  // The CPU features that it needs beyond the previous target's.
  bool has_byte_dot = false;
  bool has_bfloat16_dot = false;
  bool has_tiles = false;
  bool has_signed_dot = false;  // Arm's dot product, whose bytes are all signed.
  int capability = 0;  // A GPU's compute capability, as ten times the major plus the minor.
  int64_t multiprocessors = 0;

  bool is_gpu() const { return architecture == Architecture::kCuda; }
};

// Returns every target: those for x86-64 first, and within an architecture the least capable first.
std::span<const Target> AllTargets();

// Returns the target with this name. `host` names the most capable x86-64 target that this machine
// can run. Throws an invalid-input error for an unknown name.
const Target& TargetNamed(std::string_view name);

}  // namespace kiln::compiler
