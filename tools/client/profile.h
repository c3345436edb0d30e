#pragma once

#include <string>
#include <vector>

#include "runtime/session.h"

namespace kiln {

// Of one launch.
struct Work {
  double operations = 0;
  double bytes = 0;
};
Work WorkOf(schema::KernelWork::Reader work, std::span<const int64_t> dimensions);

// Summed over the kernel's launches in one run.
struct KernelProfile {
  std::string name;
  std::string origin;  // The ONNX nodes of its first launch.
  int launches = 0;
  double milliseconds = 0;
  double operations = 0;
  double bytes = 0;

  // In thousands of millions a second.
  double RateOf(double amount) const { return amount > 0 ? amount / milliseconds / 1e6 : 0; }
};

// Each kernel in the run where it was quickest, dearest first.
std::vector<KernelProfile> Profile(const Bundle& bundle, const std::vector<TensorView>& inputs,
                                   int threads);

}  // namespace kiln
