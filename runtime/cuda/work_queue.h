#pragma once

#include <map>
#include <span>
#include <vector>

#include "runtime/cuda/loaded_bundle.h"

namespace kiln::runtime {

// Gathers launches and copies, and hands them to a stream together. A batch that comes again with
// the same addresses and sizes becomes a CUDA graph, and is replayed from then on. The context must
// be current in every call.
class WorkQueue {
 public:
  // `own` is the stream on which graphs are captured. Nothing else may be queued on it during
  // Submit.
  WorkQueue(const LoadedBundle& bundle, CUstream own) : bundle_(bundle), own_(own) {}

  void Launch(uint32_t kernel, int64_t blocks, std::span<const uint64_t> parameters);
  void Copy(void* to, const void* from, int64_t bytes);
  // Returns whether the batch has grown so long that it should be submitted.
  bool is_long() const;

  void Submit(CUstream stream);
  void Discard() { batch_.clear(); }
  // Drops the captured graphs. Call it before freeing memory that a batch may have used.
  void ForgetGraphs() { graphs_.clear(); }

 private:
  // A sequence of commands. Each is a kernel's number or kCopy, the number of blocks or bytes, the
  // number of operands, and then the operands.
  using Batch = std::vector<uint64_t>;

  void Issue(Batch& batch, CUstream stream) const;
  OnGpu<CUgraphExec> Capture(Batch& batch) const;

  const LoadedBundle& bundle_;
  CUstream own_;
  Batch batch_;
  std::map<Batch, OnGpu<CUgraphExec>> graphs_;  // Null for a batch seen only once.
};

}  // namespace kiln::runtime
