#include "runtime/cpu.h"

#include <sched.h>

#include <array>
#include <cmath>
#include <vector>

#include "protocol/bundle_header.h"
#include "protocol/cpu_features.h"
#include "protocol/error.h"
#include "protocol/message.h"

namespace kiln {
namespace {

template <double (*kFunction)(double)>
double OfFirst(double x, double /*unused*/) {
  return kFunction(x);
}

}  // namespace

void RequireCpuFor(schema::Target::Reader target) {
  std::vector<std::string> missing;
  for (const auto feature : target.getFeatures()) {
    if (!CpuHas(AsString(feature))) missing.push_back(AsString(feature));
  }
  if (!missing.empty())
    throw Unsupported("the bundle is for ", AsString(target.getName()), ", and this CPU lacks ",
                      Join(missing));
}

int UsableCpus() {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus) : CPU_SETSIZE;
}

const KernelContext& HostContext() {
  alignas(kAlignment) static std::array<char, kZeroBytes + kAlignment> zeros;
  // In the order of kMathFunctions.
  static const KernelContext context = {
      zeros.data(),
      {OfFirst<exp>, OfFirst<log>, OfFirst<erf>, OfFirst<tanh>, OfFirst<sin>, OfFirst<cos>,
       OfFirst<tan>, OfFirst<asin>, OfFirst<acos>, OfFirst<atan>, OfFirst<sinh>, OfFirst<cosh>,
       OfFirst<asinh>, OfFirst<acosh>, OfFirst<atanh>, pow, fmod}};
  return context;
}

}  // namespace kiln
