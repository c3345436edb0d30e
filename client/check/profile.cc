#include "client/check/profile.h"

#include <algorithm>
#include <chrono>

#include "base/message.h"
#include "runtime/launch_width.h"

namespace kiln::client {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kRuns = 10;

}  // namespace

Work WorkOf(schema::KernelWork::Reader work, std::span<const int64_t> dimensions) {
  std::vector<int64_t> values;
  runtime::Expressions(work.getExpressions()).Evaluate(dimensions, values);
  return {runtime::SumOf(work.getOperations(), values), runtime::SumOf(work.getBytes(), values)};
}

std::vector<KernelProfile> Profile(const runtime::Bundle& bundle,
                                   const std::vector<runtime::TensorView>& inputs, int threads,
                                   int simulated_cores) {
  const auto kernels = bundle.description().getKernels();
  std::vector<KernelProfile> best(kernels.size());
  std::vector<KernelProfile> current;
  Clock::time_point last;
  const auto observer = [&](schema::Launch::Reader launch, std::span<void* const>,
                            std::span<const int64_t> dimensions) {
    KernelProfile& kernel = current[launch.getKernel()];
    kernel.milliseconds += std::chrono::duration<double, std::milli>(Clock::now() - last).count();
    if (kernel.launches++ == 0) kernel.origin = AsString(launch.getOrigin());
    const Work work = WorkOf(kernels[launch.getKernel()].getWork(), dimensions);
    kernel.operations += work.operations;
    kernel.bytes += work.bytes;
    const runtime::Bundle::Kernel& code = bundle.kernel(launch.getKernel());
    std::vector<int64_t> needs;
    code.needs.Evaluate(dimensions, needs);
    kernel.tasks += needs.at(code.tasks);
    last = Clock::now();
  };
  runtime::Session session(bundle, {.threads = threads, .observer = observer});
  for (int run = 0; run < kRuns; ++run) {
    current.assign(kernels.size(), {});
    last = Clock::now();
    session.Run(inputs);
    for (uint32_t k = 0; k < kernels.size(); ++k) {
      current[k].name = AsString(kernels[k].getName());
      if (run == 0 || current[k].milliseconds < best[k].milliseconds) best[k] = current[k];
    }
  }
  if (simulated_cores > 0) {
    const std::vector<ScaledTime> scaled = SimulateScaling(bundle, inputs, simulated_cores);
    for (size_t k = 0; k < best.size(); ++k) best[k].scaled = scaled[k];
  }
  std::ranges::stable_sort(best, std::greater(), &KernelProfile::milliseconds);
  return best;
}

}  // namespace kiln::client
