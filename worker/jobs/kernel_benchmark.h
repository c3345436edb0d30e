#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/loop/kernel.h"
#include "protocol/schema/jobs.capnp.h"
#include "protocol/schema/tuning.capnp.h"
#include "runtime/session.h"
#include "runtime/slot.h"

namespace kiln::worker {

// Checks and times several schedules of one kernel on random data, outside any model. They are
// identified by their index in the job. Kernel 0 is the reference that the others must match.
class KernelBenchmark {
 public:
  using Timer = std::function<double(size_t kernel)>;

  // The job's message must outlive this object. Throws if kernel 0 cannot run on this machine.
  explicit KernelBenchmark(schema::MeasureJob::Reader job);

  // Runs a kernel. Throws an error that says what is wrong if its outputs differ from those of
  // kernel 0 by more than the tolerance, or if it writes outside its buffers.
  void Check(size_t kernel);
  // Returns the number of parallel tasks in a launch of the kernel.
  int64_t TasksOf(size_t kernel) const;
  // Calls `use` with a timer that returns the mean seconds of one launch. Only kernels that have
  // passed Check may be timed. Weights are as cold as they are in the model, where all the other
  // weights pass through the caches between two launches.
  void Time(const std::function<void(const Timer&)>& use);

  bool on_gpu() const { return bundle_->description().getTarget().getCapability() > 0; }

 private:
  struct Argument {
    compiler::Buffer::Role role;
    ElementType type;
    int64_t bytes;
    runtime::Slot data;
    runtime::Slot packed;
    std::string packing;  // The serialised Packing that `packed` currently has.
  };

  void FillArguments(bool positive);
  std::optional<schema::Packing::Reader> PackingOf(size_t kernel, size_t argument) const;
  int64_t BytesFor(size_t kernel, size_t argument) const;
  const char* DataFor(size_t kernel, size_t argument);
  std::vector<std::string> OutputsOf(size_t kernel);
  void Launch(runtime::Device& device, size_t kernel, std::span<void* const> buffers);

  schema::Workload::Reader workload_;
  std::vector<int64_t> dimensions_;
  std::vector<Parsed<schema::CompiledKernel>> kernels_;
  std::vector<Argument> arguments_;
  std::unique_ptr<runtime::Bundle> bundle_;
  std::vector<std::pair<int64_t, int64_t>> needs_;  // Tasks, and bytes of scratch memory.
  std::unique_ptr<runtime::Device> guarded_;
  std::vector<std::string> expected_;
  bool positive_ = false;
};

}  // namespace kiln::worker
