#pragma once

#include <memory>

#include "runtime/bundle.h"
#include "runtime/device.h"

namespace kiln {

// Refuses a bundle that this CPU cannot run. With `guarded`, it checks after each launch that
// nothing was written outside the buffers.
std::unique_ptr<Device> MakeCpuDevice(const Bundle& bundle, int threads, bool guarded);

}  // namespace kiln
