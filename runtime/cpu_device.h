#pragma once

#include <memory>

#include "runtime/bundle.h"
#include "runtime/device.h"
#include "runtime/thread_pool.h"

namespace kiln::runtime {

// Returns a device that runs `bundle` on the CPU. The bundle must outlive it. Throws an unsupported
// error if this CPU cannot run the bundle. With `guarded`, the device checks after each launch that
// nothing was written outside the buffers.
std::unique_ptr<Device> MakeCpuDevice(const Bundle& bundle, std::shared_ptr<ThreadPool> pool,
                                      bool guarded);

}  // namespace kiln::runtime
