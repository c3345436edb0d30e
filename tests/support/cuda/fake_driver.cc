#include "tests/support/cuda/fake_driver.h"

#include <cuda.h>
#include <elf.h>

#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <mutex>
#include <optional>
#include <utility>

#include "base/text.h"
#include "protocol/bundle/kernel_abi.h"
#include "tests/support/cuda/launch.h"

namespace emulator = kiln::emulator;
using Work = std::deque<std::function<void()>>;

// NOLINTBEGIN(readability-identifier-naming): cuda.h names these.
struct CUfunc_st {
  emulator::HostKernel kernel;
  std::string name;
  size_t most_shared_bytes = size_t{48} * 1024;
};
struct CUmod_st {
  CUfunc_st function;
};
struct CUstream_st {
  Work pending;
  std::optional<Work> captured;
};
struct CUevent_st {
  CUstream stream = nullptr;
};
struct CUgraph_st {
  Work work;
};
struct CUgraphExec_st {
  Work work;
};
// NOLINTEND(readability-identifier-naming)

namespace {

using emulator::TheFakeDriver;

constexpr size_t kMaxSharedBytes = size_t{99} * 1024;

// Never destroyed, because a process may release things late.
emulator::GlobalMemory& Memory() {
  static auto* const memory = new emulator::GlobalMemory;
  return *memory;
}

int& ContextDepth() {
  thread_local int depth = 0;
  return depth;
}

template <typename Body>
CUresult Call(const char* name, const Body& body, bool needs_context = true) try {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  ++TheFakeDriver().calls[name];
  if (TheFakeDriver().calls_until_failure-- == 0) return CUDA_ERROR_UNKNOWN;
  if (needs_context && ContextDepth() == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    return CUDA_SUCCESS;
  } else {
    return body();
  }
} catch (const emulator::Fault& fault) {
  std::cerr << "emulator: " << fault.what() << "\n";
  return CUDA_ERROR_LAUNCH_FAILED;
}

template <typename Object>
void Create(Object** handle, Object object = {}) {
  *handle = new Object(std::move(object));
  ++TheFakeDriver().live_objects;
}

template <typename Object>
void Destroy(Object* handle) {
  delete handle;
  --TheFakeDriver().live_objects;
}

CUstream Resolved(CUstream stream) {
  static auto* const by_default = new CUstream_st;
  return stream == nullptr || stream == CU_STREAM_PER_THREAD ? by_default : stream;
}

void Enqueue(CUstream stream, std::function<void()> work) {
  stream = Resolved(stream);
  (stream->captured ? *stream->captured : stream->pending).push_back(std::move(work));
}

void Drain(CUstream stream) {
  for (const auto& work : std::exchange(Resolved(stream)->pending, {})) work();
}

// Of an image for sm_N, N. The ELF flags have it in their second byte from ABI version 8 on.
int CapabilityOf(const char* image) {
  if (const auto* header = reinterpret_cast<const Elf64_Ehdr*>(image);
      std::strncmp(image, ELFMAG, SELFMAG) == 0)
    return static_cast<int>(header->e_flags >> (header->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) &
                            0xFF);
  const std::string_view directive = ".target sm_";
  const std::string ptx = image;
  return std::stoi(ptx.substr(ptx.find(directive) + directive.size()));
}

std::string ListingOf(const std::string& entry) {
  const char* folder = std::getenv("KILN_EMULATOR_LISTINGS");  // NOLINT(concurrency-mt-unsafe)
  const std::filesystem::path path = std::filesystem::path(folder == nullptr ? "" : folder) /
                                     (entry.substr(kiln::protocol::kGpuEntryPrefix.size()) + ".ll");
  const std::ifstream file(path);
  if (!file) throw emulator::Fault(kiln::Cat("there is no listing ", path));
  return kiln::Cat(file.rdbuf());
}

}  // namespace

emulator::FakeDriver& emulator::TheFakeDriver() {
  static auto* const fake_driver = new FakeDriver;
  return *fake_driver;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  *text = "an error of the stand-in";
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  return Call(__func__, [&] { *version = TheFakeDriver().version; }, false);
}

CUresult cuInit(unsigned /*flags*/) {
  return Call(__func__, [] {}, false);
}

CUresult cuDeviceGetCount(int* count) {
  return Call(__func__, [&] { *count = 1; }, false);
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return Call(__func__, [&] { *device = ordinal; }, false);
}

CUresult cuDeviceGetName(char* name, int size, CUdevice /*device*/) {
  return Call(__func__, [&] { std::strncpy(name, "Emulator", size); }, false);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  const int capability = TheFakeDriver().capability;
  const bool major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
  if (!major && attribute != CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
    return CUDA_ERROR_NOT_SUPPORTED;
  return Call(__func__, [&] { *value = major ? capability / 10 : capability % 10; }, false);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  *context = reinterpret_cast<CUcontext>(&TheFakeDriver());
  return Call(__func__, [] { ++TheFakeDriver().live_objects; }, false);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) {
  return Call(__func__, [] { --TheFakeDriver().live_objects; }, false);
}

CUresult cuCtxPushCurrent(CUcontext /*context*/) {
  return Call(__func__, [] { ++ContextDepth(); }, false);
}

CUresult cuCtxPopCurrent(CUcontext* /*context*/) {
  return ContextDepth()-- > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return Call(__func__, [&] {
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    if (Memory().used() + bytes > TheFakeDriver().memory_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = Memory().Allocate(bytes);
    ++TheFakeDriver().live_objects;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return Call(__func__, [&] {
    --TheFakeDriver().live_objects;
    return Memory().Free(address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER) return CUDA_ERROR_NOT_SUPPORTED;
  *static_cast<CUdeviceptr*>(value) = address;
  return Call(__func__,
              [&] { return Memory().Holds(address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return Call(__func__, [&] {
    TheFakeDriver().uploaded_bytes += bytes;
    Enqueue(stream, [=] { std::memcpy(Memory().At(to, bytes), from, bytes); });
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return Call(__func__,
              [&] { Enqueue(stream, [=] { std::memcpy(to, Memory().At(from, bytes), bytes); }); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return Call(__func__, [&] {
    Enqueue(stream, [=] { std::memcpy(Memory().At(to, bytes), Memory().At(from, bytes), bytes); });
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  return Call(__func__,
              [&] { Enqueue(stream, [=] { std::memset(Memory().At(to, bytes), value, bytes); }); });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return Call(__func__, [&] {
    const bool is_ptx = *static_cast<const char*>(image) != ELFMAG0;
    const int wanted = CapabilityOf(static_cast<const char*>(image));
    const int own = TheFakeDriver().capability;
    if (own < wanted || (!is_ptx && own / 10 != wanted / 10)) return CUDA_ERROR_NO_BINARY_FOR_GPU;
    TheFakeDriver().ptx_modules += is_ptx ? 1 : 0;
    Create(module);
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return Call(__func__, [&] { Destroy(module); });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return Call(__func__, [&] {
    module->function = {emulator::Translate(ListingOf(name), name), name};
    *function = &module->function;
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > kMaxSharedBytes)
    return CUDA_ERROR_INVALID_VALUE;
  return Call(__func__, [&] { function->most_shared_bytes = value; });
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z,
                        unsigned shared_bytes, CUstream stream, void** parameters,
                        void** /*extra*/) {
  if (blocks == 0 || blocks_y * blocks_z * threads_y * threads_z != 1 ||
      threads != function->kernel.threads || shared_bytes > function->most_shared_bytes)
    return CUDA_ERROR_INVALID_VALUE;
  std::vector<uint64_t> values(function->kernel.parameters);
  for (size_t i = 0; i < values.size(); ++i)
    std::memcpy(&values[i], parameters[i], sizeof(uint64_t));
  const auto launch = [=] {
    try {
      emulator::Launch(function->kernel, blocks, shared_bytes, values, Memory());
    } catch (const emulator::Fault& fault) {
      throw emulator::Fault(function->name + ", " + fault.what());
    }
  };
  return Call(__func__, [&] { Enqueue(stream, launch); });
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  return Call(__func__, [&] { Create(stream); });
}

CUresult cuStreamDestroy(CUstream stream) {
  return Call(__func__, [&] {
    Drain(stream);
    Destroy(stream);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  const CUresult result = Call(__func__, [&] { Drain(stream); });
  Resolved(stream)->pending.clear();
  return result;
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  return Call(__func__, [&] { Create(event); });
}

CUresult cuEventDestroy(CUevent event) {
  return Call(__func__, [&] { Destroy(event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return Call(__func__, [&] { event->stream = stream; });
}

CUresult cuEventSynchronize(CUevent event) {
  return Call(__func__, [&] { Drain(event->stream); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  return Call(__func__, [&] {
    if (stream != event->stream) Drain(event->stream);
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  if (stream == nullptr || stream->captured) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return Call(__func__, [&] { stream->captured.emplace(); });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  Work work = *std::exchange(stream->captured, std::nullopt);
  return Call(__func__, [&] { Create(graph, {std::move(work)}); });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return Call(__func__, [&] { Destroy(graph); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* ready, CUgraph graph,
                                     unsigned long long /*flags*/) {
  return Call(__func__, [&] { Create(ready, {graph->work}); });
}

CUresult cuGraphExecDestroy(CUgraphExec ready) {
  return Call(__func__, [&] { Destroy(ready); });
}

CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
  return Call(__func__, [&] {
    for (const auto& work : ready->work) Enqueue(stream, work);
  });
}

// For the tests in Python.
extern "C" size_t kiln_emulator_uploaded_bytes() { return TheFakeDriver().uploaded_bytes; }
