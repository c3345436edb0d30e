#pragma once

#include <memory>

#include "runtime/bundle.h"
#include "runtime/device.h"

namespace kiln::runtime {

// Returns a device that runs `bundle` on the GPU with this number. The bundle must outlive it.
// Throws if the driver or the GPU is missing, or if the GPU cannot run the bundle. With `guarded`,
// every value gets an allocation of exactly its size, so that tools that check bounds see where it
// ends.
std::unique_ptr<Device> MakeCudaDevice(const Bundle& bundle, int ordinal, bool guarded);

// Returns the GPU's compute capability, as 10 * major + minor. Throws if the driver or that GPU is
// missing.
int CapabilityOfGpu(int ordinal);
std::string NameOfGpu(int ordinal);

}  // namespace kiln::runtime
