#pragma once

#include <map>
#include <span>
#include <vector>

#include "runtime/cuda/loaded_bundle.h"

namespace kiln {

// Gathers launches and copies, and hands them to a stream together. A batch that comes again with
// the same addresses and sizes becomes a CUDA graph, and is replayed from then on. The context must
// be current in every call.
class WorkQueue {
 public:
  // `own` is a stream on which nothing else is queued meanwhile.
  WorkQueue(const LoadedBundle& bundle, CUstream own) : bundle_(bundle), own_(own) {}

  void Launch(uint32_t kernel, int64_t blocks, std::span<const uint64_t> parameters);
  void Copy(void* to, const void* from, int64_t bytes);
  bool is_long() const;

  void Submit(CUstream stream);
  void Discard() { batch_.clear(); }
  // Call it before memory that a batch may have used is freed.
  void ForgetGraphs() { graphs_.clear(); }

 private:
  // Commands one after another: a kernel's number or kCopy, a size, a count, and so many operands.
  using Batch = std::vector<uint64_t>;

  void Issue(Batch& batch, CUstream stream) const;
  OnGpu<CUgraphExec> Capture(Batch& batch) const;

  const LoadedBundle& bundle_;
  CUstream own_;
  Batch batch_;
  std::map<Batch, OnGpu<CUgraphExec>> graphs_;  // Null for one that has come once.
};

}  // namespace kiln
