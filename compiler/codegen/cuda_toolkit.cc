#include "compiler/codegen/cuda_toolkit.h"

#include <dlfcn.h>
#include <nvJitLink.h>

#include <array>
#include <charconv>
#include <memory>

#include "base/error.h"

namespace kiln::compiler {
namespace {

constexpr const char* kLibrary = "libnvJitLink.so.13";

void* SymbolNamed(const char* name) {
  static void* const library = dlopen(kLibrary, RTLD_NOW);
  void* symbol = library == nullptr ? nullptr : dlsym(library, name);
  if (symbol == nullptr)
    throw Unsupported("cannot load ", name, " from the CUDA Toolkit's ", kLibrary);
  return symbol;
}

#define KILN_JIT_LINK(name) \
  reinterpret_cast<decltype(&__nvJitLink##name##_13_0)>(SymbolNamed("__nvJitLink" #name "_13_0"))

void Check(nvJitLinkResult result) {
  if (result != NVJITLINK_SUCCESS) throw Internal("nvJitLink failed with the code ", result);
}

template <typename Size, typename Get>
std::string Fetch(nvJitLinkHandle handle, Size size_of, Get get) {
  size_t size = 0;
  Check(size_of(handle, &size));
  std::string bytes(size, '\0');
  if (size > 0) Check(get(handle, bytes.data()));
  return bytes;
}

// Returns the sum of the numbers that the assembler's report has before each `unit`.
int64_t Reported(const std::string& log, std::string_view unit) {
  int64_t sum = 0;
  size_t end = log.find(unit);
  if (end == std::string::npos) throw Internal("the assembler did not report", unit, ": ", log);
  for (; end != std::string::npos; end = log.find(unit, end + 1)) {
    int64_t number = 0;
    std::from_chars(&log[log.rfind(' ', end - 1) + 1], &log[end], number);
    sum += number;
  }
  return sum;
}

}  // namespace

Cubin AssemblePtx(const std::string& ptx, int capability) {
  const std::string architecture = Cat("-arch=sm_", capability);
  std::array options = {architecture.c_str(), "-no-cache", "-verbose", "-Xptxas=-v"};
  nvJitLinkHandle handle = nullptr;
  Check(KILN_JIT_LINK(Create)(&handle, options.size(), options.data()));
  const std::unique_ptr<nvJitLinkHandle, decltype(KILN_JIT_LINK(Destroy))> closer(
      &handle, KILN_JIT_LINK(Destroy));
  if (KILN_JIT_LINK(AddData)(handle, NVJITLINK_INPUT_PTX, ptx.c_str(), ptx.size() + 1, "kernel") !=
          NVJITLINK_SUCCESS ||
      KILN_JIT_LINK(Complete)(handle) != NVJITLINK_SUCCESS) {
    throw Internal(
        "the PTX does not assemble: ",
        Fetch(handle, KILN_JIT_LINK(GetErrorLogSize), KILN_JIT_LINK(GetErrorLog)).c_str());
  }
  const std::string log = Fetch(handle, KILN_JIT_LINK(GetInfoLogSize), KILN_JIT_LINK(GetInfoLog));
  return {Fetch(handle, KILN_JIT_LINK(GetLinkedCubinSize), KILN_JIT_LINK(GetLinkedCubin)),
          Reported(log.substr(0, log.find('\n', log.find("Used "))), " registers"),
          Reported(log, " bytes spill stores")};
}

// The library is in targets/PLATFORM/lib of the toolkit's folder.
std::filesystem::path LibdevicePath() {
  Dl_info library{};
  dladdr(SymbolNamed("nvJitLinkVersion"), &library);
  const std::filesystem::path folder = std::filesystem::canonical(library.dli_fname).parent_path();
  return (folder / "../../../nvvm/libdevice/libdevice.10.bc").lexically_normal();
}

}  // namespace kiln::compiler
