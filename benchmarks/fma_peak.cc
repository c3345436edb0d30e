// Prints one thread's GFLOP/s of float32 multiply-adds in registers, as JSON, for each target with
// FMA that this CPU runs.

#include <immintrin.h>

#include <algorithm>
#include <chrono>
#include <iostream>

namespace {

constexpr int kSteps = 200'000;
constexpr int kChains = 12;  // Enough to hide the latency of two units.
// Many short ones, because a shared machine leaves a core alone only now and then.
constexpr int kTries = 4000;

// In assembly, so that no step is folded away.
[[gnu::target("avx2,fma")]] void RunAvx2() {
  __m256 sums[kChains] = {};
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (__m256& sum : sums) asm volatile("vfmadd231ps %1, %1, %0" : "+v"(sum) : "v"(__m256{}));
  }
}

[[gnu::target("avx512f")]] void RunAvx512() {
  __m512 sums[kChains] = {};
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (__m512& sum : sums) asm volatile("vfmadd231ps %1, %1, %0" : "+v"(sum) : "v"(__m512{}));
  }
}

double Peak(void (*run)(), int lanes) {
  double best = 0;
  for (int i = 0; i < kTries; ++i) {
    const auto start = std::chrono::steady_clock::now();
    run();
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2.0 * lanes * kChains * kSteps / time.count());
  }
  return best;
}

}  // namespace

int main() {
  std::cout << "{";
  if (__builtin_cpu_supports("x86-64-v3")) std::cout << R"("x86-64-v3": )" << Peak(RunAvx2, 8);
  if (__builtin_cpu_supports("x86-64-v4")) std::cout << R"(, "x86-64-v4": )" << Peak(RunAvx512, 16);
  std::cout << "}\n";
}
