// NVIDIA's driver, which is loaded on first use, and owners for what it hands out.
#pragma once

#include <cuda.h>

#include <memory>
#include <type_traits>

#include "protocol/error.h"

namespace kiln {

// Throws an unsupported error if there is no driver, or if it lacks the function.
void* DriverSymbol(const char* name);
// Throws an error of the kind that the result stands for.
void CheckDriver(CUresult result, const char* function);
// For where nothing can be thrown: tells of a failure on standard error, and returns false.
bool WarnOfDriver(CUresult result, const char* function) noexcept;

// The same for a call, which throws if the driver lacks the function.
template <typename Call>
bool CallOrWarn(const Call& call, const char* function) noexcept try {
  return WarnOfDriver(call(), function);
} catch (...) {
  return WarnOfDriver(CUDA_ERROR_NOT_FOUND, function);
}

// cuda.h turns some names into those of their current versions.
#define KILN_QUOTED(name) #name
#define KILN_DRIVER(function)                                                                 \
  [] {                                                                                        \
    static const auto kFunction =                                                             \
        reinterpret_cast<decltype(&(function))>(::kiln::DriverSymbol(KILN_QUOTED(function))); \
    return kFunction;                                                                         \
  }()
#define KILN_CUDA(function, ...) ::kiln::CheckDriver(KILN_DRIVER(function)(__VA_ARGS__), #function)
#define KILN_CUDA_OR_WARN(function, ...) \
  ::kiln::CallOrWarn([&] { return KILN_DRIVER(function)(__VA_ARGS__); }, #function)

// A GPU's primary context, which is the one that the CUDA runtime and PyTorch use too.
class Gpu {
 public:
  explicit Gpu(int ordinal);
  ~Gpu();
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;

  // Makes the context current on this thread while it lives.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu) { KILN_CUDA(cuCtxPushCurrent, gpu.context_); }
    ~Scope() { KILN_CUDA_OR_WARN(cuCtxPopCurrent, nullptr); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
  };

  // Ten times the major number, plus the minor.
  int capability() const { return capability_; }
  // As in "GPU 0 (NVIDIA H100)".
  const std::string& name() const { return name_; }

  // Runs a destructor's work with the context current.
  template <typename Work>
  void Release(const Work& work) const noexcept {
    if (!KILN_CUDA_OR_WARN(cuCtxPushCurrent, context_)) return;
    work();
    KILN_CUDA_OR_WARN(cuCtxPopCurrent, nullptr);
  }

 private:
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  int capability_ = 0;
  std::string name_;
};

// The GPU must outlive what it owns.
struct ReleaseOnGpu {
  const Gpu* gpu = nullptr;

  void operator()(char* memory) const;
  void operator()(CUmodule module) const;
  void operator()(CUstream stream) const;
  void operator()(CUevent event) const;
  void operator()(CUgraph graph) const;
  void operator()(CUgraphExec graph) const;
};

template <typename Handle>
using OnGpu = std::unique_ptr<std::remove_pointer_t<Handle>, ReleaseOnGpu>;

inline CUdeviceptr AsDevicePointer(const void* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

// The context must be current. `purpose` is for the message if there is no room.
OnGpu<char*> AllocateOnGpu(const Gpu& gpu, int64_t bytes, std::string_view purpose);

}  // namespace kiln
