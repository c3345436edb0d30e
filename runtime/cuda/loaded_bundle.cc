#include "runtime/cuda/loaded_bundle.h"

#include "base/message.h"

namespace kiln::runtime {

LoadedBundle::LoadedBundle(const Bundle& bundle, int ordinal)
    : gpu_(std::make_shared<const Gpu>(ordinal)) {
  const schema::Target::Reader target = bundle.description().getTarget();
  const int wanted = static_cast<int>(target.getCapability());
  if (gpu_->capability() < wanted) {
    throw Unsupported("the bundle is for ", AsString(target.getName()), " or later, and ",
                      gpu_->name(), " is sm_", gpu_->capability());
  }
  const Gpu::Scope scope(*gpu_);
  // A cubin runs within its major version. For a later one, the driver compiles the PTX.
  const bool is_native = gpu_->capability() / 10 == wanted / 10;
  for (const auto kernel : bundle.description().getKernels())
    LoadKernel(kernel, &bundle.code().at(is_native ? kernel.getEntry() : kernel.getGpu().getPtx()));

  const std::string_view own = bundle.layout().weights;
  own_weights_ = Upload(own);
  for (const WeightSection::Weight& weight : bundle.used_weights()) {
    addresses_.push_back(
        weight.shared != nullptr
            ? weight.shared->OnDevice(ordinal, [&] { return Upload(weight.bytes); })
            : static_cast<const char*>(own_weights_.get()) + (weight.bytes.data() - own.data()));
  }
}

std::shared_ptr<const void> LoadedBundle::Upload(std::string_view bytes) const {
  struct Copy {
    std::shared_ptr<const Gpu> gpu;
    OnGpu<char*> memory;
  };
  const auto copy =
      std::make_shared<Copy>(Copy{gpu_, AllocateOnGpu(*gpu_, std::ssize(bytes), "the weights")});
  if (!bytes.empty()) {
    KILN_CUDA(cuMemcpyHtoDAsync, AsDevicePointer(copy->memory.get()), bytes.data(), bytes.size(),
              CU_STREAM_PER_THREAD);
    KILN_CUDA(cuStreamSynchronize, CU_STREAM_PER_THREAD);
  }
  return {copy, copy->memory.get()};
}

void LoadedBundle::LoadKernel(schema::Kernel::Reader kernel, const char* image) {
  CUmodule module = nullptr;
  KILN_CUDA(cuModuleLoadData, &module, image);
  modules_.emplace_back(module, ReleaseOnGpu{gpu_.get()});
  CUfunction function = nullptr;
  KILN_CUDA(cuModuleGetFunction, &function, module,
            Cat(protocol::kGpuEntryPrefix, AsString(kernel.getName())).c_str());
  const schema::GpuKernel::Reader needs = kernel.getGpu();
  KILN_CUDA(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            needs.getSharedBytes());
  kernels_.push_back({function, needs.getThreads(), needs.getSharedBytes(), needs.getChecks()});
}

}  // namespace kiln::runtime
