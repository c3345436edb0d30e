#pragma once

#include <vector>

#include "runtime/bundle.h"
#include "runtime/cuda/driver.h"

namespace kiln::runtime {

// A bundle's kernels and weights on one GPU. It never changes, so sessions share it.
class LoadedBundle {
 public:
  struct Kernel {
    CUfunction function;
    uint32_t threads;
    uint32_t shared_bytes;
    bool checks;
  };

  // Loads the kernels and uploads the weights. Throws an unsupported error if the GPU is older than
  // the bundle's target.
  LoadedBundle(const Bundle& bundle, int ordinal);

  const Gpu& gpu() const { return gpu_; }
  const Kernel& kernel(uint32_t index) const { return kernels_.at(index); }
  const char* weights() const { return weights_.get(); }

 private:
  void LoadKernel(schema::Kernel::Reader kernel, const char* image);

  Gpu gpu_;
  std::vector<OnGpu<CUmodule>> modules_;
  std::vector<Kernel> kernels_;
  OnGpu<char*> weights_;
};

}  // namespace kiln::runtime
