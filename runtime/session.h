#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "protocol/element_type.h"
#include "runtime/bundle.h"
#include "runtime/slot.h"
#include "runtime/thread_pool.h"

namespace kiln {

inline constexpr int kMaxThreads = 1024;

// A dense, row-major tensor in memory that someone else owns.
struct TensorView {
  std::string name;
  ElementType type = ElementType::kFloat32;
  std::vector<int64_t> shape;
  const void* data = nullptr;
};

inline std::string_view BytesOf(const TensorView& view) {
  size_t bytes = BytesOf(view.type);
  for (const int64_t extent : view.shape) bytes *= extent;
  return {static_cast<const char*>(view.data), bytes};
}

// The memory and the threads for running a bundle. One run at a time.
class Session {
 public:
  struct Options {
    int threads = 1;       // 0 means one for each CPU that the process may use.
    bool guarded = false;  // Check after each launch that it wrote nothing outside its buffers.
    // Sees each launch when it has run, with its operands and results, and its dimensions.
    std::function<void(schema::Launch::Reader, std::span<void* const>, std::span<const int64_t>)>
        observer;
  };

  // The bundle must outlive the session. Refuses a bundle that this CPU cannot run.
  Session(const Bundle& bundle, Options options);

  // Inputs are matched by name. The outputs last until the next run ends, which may take them as
  // inputs, and otherwise until it starts.
  const std::vector<TensorView>& Run(std::span<const TensorView> inputs);

 private:
  const TensorView& Match(schema::Port::Reader port, std::span<const TensorView> inputs) const;
  void BindInputs(std::span<const TensorView> inputs);
  void RunSteps(capnp::List<schema::Step>::Reader steps);
  void Launch(schema::Launch::Reader launch);
  void Read(schema::Step::Read::Reader read);
  std::string DescribeInputs() const;
  void* AddressOf(schema::Buffer::Reader buffer) const;
  std::vector<int64_t> ShapeOf(schema::Port::Reader port) const;

  const Bundle& bundle_;
  schema::Program::Reader program_;
  Options options_;
  ThreadPool pool_;
  std::vector<Slot> slots_;
  std::vector<Slot> scratch_;  // One for each thread.
  std::vector<Slot> lent_;     // Outputs of the last run that are inputs of this one.
  std::vector<const void*> inputs_;
  std::vector<int64_t> symbols_;
  std::vector<int64_t> values_;  // Of the program's expressions.
  std::vector<TensorView> outputs_;
  // Of the launch in hand.
  std::vector<void*> buffers_;
  std::vector<int64_t> dimensions_;
  std::vector<int64_t> needs_;
};

}  // namespace kiln
