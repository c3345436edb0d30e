#pragma once

#include <functional>
#include <memory>

#include "runtime/bundle.h"
#include "runtime/device.h"
#include "runtime/thread_pool.h"

namespace kiln::runtime {

// Does the tasks of one launch on the calling thread, in the place of a pool. `width` is the number
// of threads that the launch could use, and run(begin, end) does a range of the tasks.
using TaskRunner = std::function<void(int64_t tasks, int64_t width,
                                      const std::function<void(int64_t, int64_t)>& run)>;

// Returns a device that runs `bundle` on the CPU. The bundle must outlive it. Throws an unsupported
// error if this CPU cannot run the bundle. With `guarded`, the device checks after each launch that
// nothing was written outside the buffers.
std::unique_ptr<Device> MakeCpuDevice(const Bundle& bundle, std::shared_ptr<ThreadPool> pool,
                                      bool guarded, TaskRunner runner = {});

}  // namespace kiln::runtime
