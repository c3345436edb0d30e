#include "runtime/cpu_device.h"

#include <algorithm>
#include <utility>

#include "runtime/cpu.h"
#include "runtime/slot.h"
#include "runtime/thread_pool.h"

namespace kiln::runtime {
namespace {

class CpuDevice : public Device {
 public:
  CpuDevice(const Bundle& bundle, std::shared_ptr<ThreadPool> pool, bool guarded)
      : bundle_(bundle),
        guarded_(guarded),
        pool_(std::move(pool)),
        slots_(bundle.description().getProgram().getSlots()),
        placed_(slots_.size()),
        scratch_(pool_->size()) {
    RequireCpuFor(bundle.description().getTarget());
  }

  std::vector<TensorView> Run(std::span<const TensorView* const> inputs, const RunOptions& options,
                              const Steps& steps) override {
    Require(!options.stream, "a bundle for a CPU cannot run on a stream");
    std::vector<const void*>& addresses = addresses_;
    addresses.clear();
    for (const TensorView* input : inputs) addresses.push_back(input->data);
    for (Slot& slot : slots_) {
      if (std::ranges::any_of(addresses, [&](const void* input) { return slot.Holds(input); }))
        lent_.push_back(std::exchange(slot, {}));
    }
    if (std::exchange(has_placed_, false)) std::ranges::fill(placed_, nullptr);
    std::vector<TensorView> outputs;
    pool_->Hold([&] { outputs = steps(addresses); });
    lent_.clear();
    return outputs;
  }

  std::vector<Slot> ReleaseOutputs() override {
    std::vector<Slot> released;
    for (const auto port : bundle_.description().getProgram().getOutputs())
      released.push_back(std::exchange(slots_.at(port.getSlot()), {}));
    return released;
  }

  const void* Weight(uint32_t index) const override { return bundle_.weight(index); }
  const char* AddressOf(const Adapter& adapter) const override { return adapter.bytes().data(); }
  void* ValueIn(uint32_t slot) const override {
    return placed_.at(slot) != nullptr ? placed_[slot] : slots_[slot].data();
  }
  void* Reserve(uint32_t slot, int64_t bytes) override {
    return placed_.at(slot) != nullptr ? placed_[slot] : slots_[slot].Reserve(bytes, guarded_);
  }
  void Place(uint32_t slot, void* address) override {
    placed_.at(slot) = address;
    has_placed_ = true;
  }
  void Swap(uint32_t a, uint32_t b) override { std::swap(slots_.at(a), slots_.at(b)); }
  void Append(uint32_t to, int64_t offset, uint32_t from) override {
    slots_.at(to).Append(offset, slots_.at(from));
  }

  void Launch(const Call& call) override {
    const protocol::KernelFunction kernel = bundle_.kernel(call.launch.getKernel()).function;
    // A launch of one task runs on thread 0, however many threads the machine has.
    for (Slot& scratch : std::span(scratch_).first(call.tasks > 1 ? scratch_.size() : 1))
      scratch.Reserve(call.scratch_bytes, guarded_);
    std::atomic<int32_t> status = 0;
    const protocol::KernelContext& context = HostContext();
    pool_->Run(call.tasks, [&](int thread, int64_t begin, int64_t end) {
      const int32_t own = kernel(call.buffers.data(), call.dimensions.data(),
                                 scratch_[thread].data(), begin, end, &context);
      if (own != 0) status = own;
    });
    if (status != 0) throw BadIndex(call.launch, status);
    if (guarded_ && !(std::ranges::all_of(slots_, &Slot::GuardsAreWhole) &&
                      std::ranges::all_of(scratch_, &Slot::GuardsAreWhole))) {
      throw Internal("the kernel for ", AsString(call.launch.getOrigin()),
                     " wrote outside its buffers");
    }
  }

  void Wait() override {}
  std::string Fetch(const void* address, size_t bytes) override {
    return {static_cast<const char*>(address), bytes};
  }

 private:
  const Bundle& bundle_;
  bool guarded_;
  std::shared_ptr<ThreadPool> pool_;
  std::vector<Slot> slots_;
  std::vector<void*> placed_;  // By slot, the caller's memory that stands in for it, or null.
  bool has_placed_ = false;
  std::vector<Slot> scratch_;           // One for each thread.
  std::vector<const void*> addresses_;  // Those of the current run's inputs.
  std::vector<Slot> lent_;              // Outputs of the last run that are inputs of this one.
};

}  // namespace

std::unique_ptr<Device> MakeCpuDevice(const Bundle& bundle, std::shared_ptr<ThreadPool> pool,
                                      bool guarded) {
  return std::make_unique<CpuDevice>(bundle, std::move(pool), guarded);
}

}  // namespace kiln::runtime
