#include "runtime/cuda/work_queue.h"

#include <limits>
#include <utility>

namespace kiln::runtime {
namespace {

constexpr uint64_t kCopy = std::numeric_limits<uint64_t>::max();
constexpr size_t kHeaderWords = 3;
constexpr size_t kMaxGraphs = 64;
constexpr size_t kLongBatchWords = size_t{1} << 16;

}  // namespace

void WorkQueue::Launch(uint32_t kernel, int64_t blocks, std::span<const uint64_t> parameters) {
  if (blocks > std::numeric_limits<int32_t>::max())
    throw Unsupported("the inputs make a kernel of ", blocks, " blocks, which no GPU takes");
  batch_.insert(batch_.end(), {kernel, static_cast<uint64_t>(blocks), parameters.size()});
  batch_.insert(batch_.end(), parameters.begin(), parameters.end());
}

void WorkQueue::Copy(void* to, const void* from, int64_t bytes) {
  if (bytes == 0) return;
  batch_.insert(batch_.end(), {kCopy, static_cast<uint64_t>(bytes), 2, AsDevicePointer(to),
                               AsDevicePointer(from)});
}

bool WorkQueue::is_long() const { return batch_.size() >= kLongBatchWords; }

void WorkQueue::Submit(CUstream stream) {
  Batch batch = std::exchange(batch_, {});
  // One command alone is quicker without a graph.
  if (batch.empty() || batch.size() == kHeaderWords + batch[2]) return Issue(batch, stream);
  if (graphs_.size() >= kMaxGraphs && !graphs_.contains(batch)) graphs_.clear();
  const auto [known, is_new] = graphs_.try_emplace(batch);
  if (is_new) return Issue(batch, stream);
  if (!known->second) known->second = Capture(batch);
  KILN_CUDA(cuGraphLaunch, known->second.get(), stream);
}

void WorkQueue::Issue(Batch& batch, CUstream stream) const {
  std::vector<void*> parameters;
  for (size_t at = 0; at < batch.size(); at += kHeaderWords + batch[at + 2]) {
    const uint64_t size = batch[at + 1];
    const std::span operands(&batch[at + kHeaderWords], batch[at + 2]);
    if (batch[at] == kCopy) {
      KILN_CUDA(cuMemcpyDtoDAsync, operands[0], operands[1], size, stream);
      continue;
    }
    parameters.clear();
    for (uint64_t& operand : operands) parameters.push_back(&operand);
    const LoadedBundle::Kernel& kernel = bundle_.kernel(batch[at]);
    KILN_CUDA(cuLaunchKernel, kernel.function, size, 1, 1, kernel.threads, 1, 1,
              kernel.shared_bytes, stream, parameters.data(), nullptr);
  }
}

// Captures on the session's own stream, because the default stream cannot be captured.
OnGpu<CUgraphExec> WorkQueue::Capture(Batch& batch) const {
  const ReleaseOnGpu release{&bundle_.gpu()};
  CUgraph graph = nullptr;
  KILN_CUDA(cuStreamBeginCapture, own_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  try {
    Issue(batch, own_);
  } catch (const Error&) {
    if (KILN_DRIVER(cuStreamEndCapture)(own_, &graph) == CUDA_SUCCESS) release(graph);
    throw;
  }
  KILN_CUDA(cuStreamEndCapture, own_, &graph);
  const OnGpu<CUgraph> captured(graph, release);
  CUgraphExec ready = nullptr;
  KILN_CUDA(cuGraphInstantiateWithFlags, &ready, graph, 0);
  return {ready, release};
}

}  // namespace kiln::runtime
