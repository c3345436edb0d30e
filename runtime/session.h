#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/bundle.h"
#include "runtime/device.h"

namespace kiln {

inline constexpr int kMaxThreads = 1024;

// Follows a bundle's launch plan, with memory and threads or a stream of its own. One run at a
// time.
class Session {
 public:
  struct Options {
    int threads = 1;       // 0 means one for each CPU that the process may use.
    int gpu = 0;           // The driver's number for it.
    bool guarded = false;  // Watch for kernels that stray from their buffers.
    // Sees each launch when it has run, with its operands and results, and its dimensions.
    std::function<void(schema::Launch::Reader, std::span<void* const>, std::span<const int64_t>)>
        observer;
  };

  // The bundle must outlive the session. Refuses a bundle that this machine cannot run.
  Session(const Bundle& bundle, Options options);

  // Inputs are matched by name. The outputs last until the next run ends, which may take them as
  // inputs, and otherwise until it starts.
  const std::vector<TensorView>& Run(std::span<const TensorView> inputs,
                                     const RunOptions& options = {});

  // Makes the outputs of the last run, if they are in the host's memory, last as long as the
  // result.
  std::vector<Slot> ReleaseOutputs() { return device_->ReleaseOutputs(); }

  // For an observer: a copy of a buffer, wherever it is.
  std::string Fetch(const void* address, size_t bytes) { return device_->Fetch(address, bytes); }

 private:
  const TensorView& Match(schema::Port::Reader port, std::span<const TensorView> inputs) const;
  std::vector<const TensorView*> BindInputs(std::span<const TensorView> inputs);
  void RunSteps(capnp::List<schema::Step>::Reader steps);
  void Launch(schema::Launch::Reader launch);
  void Read(schema::Step::Read::Reader read);
  std::string DescribeInputs() const;
  void* AddressOf(schema::Buffer::Reader buffer) const;
  std::vector<int64_t> ShapeOf(schema::Port::Reader port) const;

  const Bundle& bundle_;
  schema::Program::Reader program_;
  Options options_;
  std::unique_ptr<Device> device_;
  std::span<const void* const> inputs_;
  std::vector<int64_t> symbols_;
  std::vector<int64_t> values_;  // Of the program's expressions.
  std::vector<TensorView> outputs_;
  // Of the launch in hand.
  std::vector<void*> buffers_;
  std::vector<int64_t> dimensions_;
  std::vector<int64_t> needs_;
};

// For running a bundle's kernels apart from its launch plan.
std::unique_ptr<Device> DeviceFor(const Bundle& bundle, const Session::Options& options);

}  // namespace kiln
