#include "runtime/cpu.h"

#include <array>
#include <cmath>
#include <vector>

#include "base/cpu_features.h"
#include "base/error.h"
#include "base/message.h"
#include "protocol/bundle/bundle_header.h"
#include "runtime/routines/routines.h"

namespace kiln::runtime {
namespace {

template <double (*kFunction)(double)>
double OfFirst(double x, double /*unused*/) {
  return kFunction(x);
}

template <void (*kRoutine)(const RoutineCall&)>
int32_t AsKernel(void* const* buffers, const int64_t* arguments, void* scratch, int64_t begin,
                 int64_t end, const protocol::KernelContext* /*context*/) {
  kRoutine({buffers, arguments, scratch, begin, end});
  return 0;
}

}  // namespace

std::vector<std::string> MissingFeatures(schema::Target::Reader target) {
  std::vector<std::string> missing;
  for (const auto feature : target.getFeatures()) {
    if (!CpuHas(AsString(feature))) missing.push_back(AsString(feature));
  }
  return missing;
}

void RequireCpuFor(schema::Target::Reader target) {
  if (const std::vector<std::string> missing = MissingFeatures(target); !missing.empty())
    throw Unsupported("the bundle is for ", AsString(target.getName()), ", and this CPU lacks ",
                      Join(missing));
}

const protocol::KernelContext& HostContext() {
  alignas(protocol::kAlignment) static std::array<char, protocol::kZeroBytes + protocol::kAlignment>
      zeros;
  // In the order of kMathFunctions.
  static const protocol::KernelContext context = {
      zeros.data(),
      {OfFirst<exp>, OfFirst<log>, OfFirst<erf>, OfFirst<tanh>, OfFirst<sin>, OfFirst<cos>,
       OfFirst<tan>, OfFirst<asin>, OfFirst<acos>, OfFirst<atan>, OfFirst<sinh>, OfFirst<cosh>,
       OfFirst<asinh>, OfFirst<acosh>, OfFirst<atanh>, pow, fmod},
      // In the order of kRoutines.
      {AsKernel<SortRows>, AsKernel<ScanRows>, AsKernel<CompactMask>, AsKernel<SuppressBoxes>,
       AsKernel<ListBoxes>, AsKernel<WalkForest>, AsKernel<TransformFourier>}};
  return context;
}

}  // namespace kiln::runtime
