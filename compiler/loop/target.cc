#include "compiler/loop/target.h"

#include <array>
#include <vector>

#include "protocol/error.h"

namespace kiln {
namespace {

constexpr int64_t kKiB = 1024;

using enum Target::Architecture;

constexpr std::array kTargets = {
    Target{"x86-64-v2", kX86, 16, 16, false, false, 256 * kKiB, "popcnt ssse3 sse4.1 sse4.2"},
    Target{"x86-64-v3", kX86, 32, 16, true, false, 512 * kKiB,
           "avx avx2 bmi bmi2 f16c fma lzcnt movbe"},
    Target{"x86-64-v4", kX86, 64, 32, true, true, 1024 * kKiB,
           "avx512f avx512bw avx512cd avx512dq avx512vl"},
    Target{"aarch64", kArm, 16, 32, true, false, 512 * kKiB, "asimd"},
};

}  // namespace

std::span<const Target> AllTargets() { return kTargets; }

const Target& TargetNamed(std::string_view name) {
  if (name == "host") {
    if (__builtin_cpu_supports("x86-64-v4")) return kTargets[2];
    return kTargets[__builtin_cpu_supports("x86-64-v3") ? 1 : 0];
  }
  std::vector<std::string_view> names = {"host"};
  for (const Target& target : kTargets) {
    if (target.name == name) return target;
    names.push_back(target.name);
  }
  throw InvalidInput("there is no target '", name, "'; the targets are ", Join(names));
}

}  // namespace kiln
