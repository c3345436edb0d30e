#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/loop/kernel.h"
#include "protocol/jobs.capnp.h"
#include "protocol/tuning.capnp.h"
#include "runtime/session.h"
#include "runtime/slot.h"

namespace kiln {

// Runs several schedules of one kernel on made-up data, outside any model. The first is the one
// that the others must match.
class TestStand {
 public:
  using Timer = std::function<double(size_t kernel)>;

  // Throws if the first does not run here.
  explicit TestStand(schema::MeasureJob::Reader job);

  // Throws an error that says how it differs, if it does.
  void Check(size_t kernel);
  int64_t TasksOf(size_t kernel) const;
  // Gives `use` a function for the seconds of one launch, which is only for kernels that have
  // passed their check. Weights are as far from the core as they
  // are in the model, where all the others have passed through the caches since their last use.
  void Time(const std::function<void(const Timer&)>& use);

  bool on_gpu() const { return bundle_->description().getTarget().getCapability() > 0; }

 private:
  struct Argument {
    Buffer::Role role;
    ElementType type;
    int64_t bytes;
    Slot data;
    Slot packed;
    std::string packing;  // That `packed` has now.
  };

  void FillArguments(bool positive);
  std::optional<schema::Packing::Reader> PackingOf(size_t kernel, size_t argument) const;
  int64_t BytesFor(size_t kernel, size_t argument) const;
  const char* DataFor(size_t kernel, size_t argument);
  std::vector<std::string> OutputsOf(size_t kernel);
  void Launch(Device& device, size_t kernel, std::span<void* const> buffers);

  schema::Workload::Reader workload_;
  std::vector<int64_t> dimensions_;
  std::vector<Parsed<schema::CompiledKernel>> kernels_;
  std::vector<Argument> arguments_;
  std::unique_ptr<Bundle> bundle_;
  std::vector<std::pair<int64_t, int64_t>> needs_;  // Tasks, and bytes of scratch memory.
  std::unique_ptr<Device> guarded_;
  std::vector<std::string> expected_;
  bool positive_ = false;
};

}  // namespace kiln
