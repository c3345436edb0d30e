#include "runtime/cpu.h"

#include <sched.h>
#include <sys/auxv.h>

#include <array>
#include <cmath>
#include <map>
#include <vector>

#include "protocol/bundle_header.h"
#include "protocol/error.h"
#include "protocol/message.h"

namespace kiln {
namespace {

#ifdef __aarch64__

bool CpuHas(const std::string& feature) {
  return feature == "asimd" && (getauxval(AT_HWCAP) & HWCAP_ASIMD) != 0;
}

#else

// The builtin takes only literals. It also checks that the kernel saves the registers.
#define KILN_FEATURE(name) {name, __builtin_cpu_supports(name) != 0}

bool CpuHas(const std::string& feature) {
  static const std::map<std::string, bool> features = {
      KILN_FEATURE("popcnt"),   KILN_FEATURE("ssse3"),    KILN_FEATURE("sse4.1"),
      KILN_FEATURE("sse4.2"),   KILN_FEATURE("avx"),      KILN_FEATURE("avx2"),
      KILN_FEATURE("bmi"),      KILN_FEATURE("bmi2"),     KILN_FEATURE("f16c"),
      KILN_FEATURE("fma"),      KILN_FEATURE("lzcnt"),    KILN_FEATURE("movbe"),
      KILN_FEATURE("avx512f"),  KILN_FEATURE("avx512bw"), KILN_FEATURE("avx512cd"),
      KILN_FEATURE("avx512dq"), KILN_FEATURE("avx512vl")};
  return features.contains(feature) && features.at(feature);
}

#endif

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
