#include "compiler/loop/target.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <vector>

#include "base/cpu_features.h"
#include "base/error.h"

namespace kiln::compiler {
namespace {

constexpr int64_t kKiB = 1024;

using enum Target::Architecture;

constexpr Target Gpu(std::string_view name, int capability, int64_t multiprocessors) {
  return {.name = name,
          .architecture = kCuda,
          .vector_bytes = 16,
          .has_fma = true,
          .has_cheap_masks = true,
          .capability = capability,
          .multiprocessors = multiprocessors};
}

constexpr std::array kTargets = {
    Target{"x86-64-v2", kX86, 16, 16, false, false, 256 * kKiB, "popcnt ssse3 sse4.1 sse4.2"},
    Target{"x86-64-v3", kX86, 32, 16, true, false, 512 * kKiB,
           "avx avx2 bmi bmi2 f16c fma lzcnt movbe"},
    Target{"x86-64-v4", kX86, 64, 32, true, true, 1024 * kKiB,
           "avx512f avx512bw avx512cd avx512dq avx512vl"},
    Target{"x86-64-v4-vnni", kX86, 64, 32, true, true, 1024 * kKiB, "avx512vnni", true},
    Target{"x86-64-v4-bf16", kX86, 64, 32, true, true, 1024 * kKiB, "avx512bf16", true, true},
    Target{"x86-64-v4-amx", kX86, 64, 32, true, true, 2048 * kKiB, "amx-bf16 amx-int8", true, true,
           true},
    Target{"aarch64", kArm, 16, 32, true, false, 512 * kKiB, "asimd"},
    Target{"aarch64-dotprod", kArm, 16, 32, true, false, 512 * kKiB, "asimddp", false, false, false,
           true},
    Gpu("cuda-sm_80", 80, 108),
    Gpu("cuda-sm_86", 86, 84),
    Gpu("cuda-sm_89", 89, 128),
    Gpu("cuda-sm_90", 90, 132),
    Gpu("cuda-sm_100", 100, 148),
    Gpu("cuda-sm_103", 103, 148),
    Gpu("cuda-sm_120", 120, 170),
    Gpu("cuda-sm_121", 121, 48),
};

const Target& Host() {
  const auto runs = [](const Target& target) {
    return std::ranges::all_of(std::views::split(target.features, ' '), [](const auto& feature) {
      return CpuHas({feature.begin(), feature.end()});
    });
  };
  return *std::prev(std::find_if_not(kTargets.begin() + 1, kTargets.end(), runs));
}

}  // namespace

std::span<const Target> AllTargets() { return kTargets; }

const Target& TargetNamed(std::string_view name) {
  if (name == "host") return Host();
  std::vector<std::string_view> names = {"host"};
  for (const Target& target : kTargets) {
    if (target.name == name) return target;
    names.push_back(target.name);
  }
  throw InvalidInput("there is no target '", name, "'; the targets are ", Join(names));
}

}  // namespace kiln::compiler
