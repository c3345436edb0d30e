#pragma once

#include <memory>

#include "runtime/bundle.h"
#include "runtime/device.h"

namespace kiln {

// Refuses a machine that lacks the driver, or a GPU that can run the bundle. With `guarded`, every
// value gets an allocation of just its size, so that tools that check bounds see where it ends.
std::unique_ptr<Device> MakeCudaDevice(const Bundle& bundle, int ordinal, bool guarded);

// Ten times the major number, plus the minor. Refuses a machine that lacks the driver or that GPU.
int CapabilityOfGpu(int ordinal);
std::string NameOfGpu(int ordinal);

}  // namespace kiln
