#include "base/cpu_features.h"

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <map>

namespace kiln {

#ifdef __aarch64__

bool CpuHas(std::string_view feature) {
  static const std::map<std::string_view, uint64_t> bits = {{"asimd", HWCAP_ASIMD},
                                                            {"asimddp", HWCAP_ASIMDDP}};
  return bits.contains(feature) && (getauxval(AT_HWCAP) & bits.at(feature)) != 0;
}

#else

// This is a macro because the builtin takes only string literals. The builtin also checks that the
// operating system saves the feature's registers.
#define KILN_FEATURE(name) {name, __builtin_cpu_supports(name) != 0}

bool CpuHas(std::string_view feature) {
  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which headers before Linux 5.16 lack.
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  static const std::map<std::string_view, bool> features = {
      KILN_FEATURE("popcnt"),     KILN_FEATURE("ssse3"),    KILN_FEATURE("sse4.1"),
      KILN_FEATURE("sse4.2"),     KILN_FEATURE("avx"),      KILN_FEATURE("avx2"),
      KILN_FEATURE("bmi"),        KILN_FEATURE("bmi2"),     KILN_FEATURE("f16c"),
      KILN_FEATURE("fma"),        KILN_FEATURE("lzcnt"),    KILN_FEATURE("movbe"),
      KILN_FEATURE("avx512f"),    KILN_FEATURE("avx512bw"), KILN_FEATURE("avx512cd"),
      KILN_FEATURE("avx512dq"),   KILN_FEATURE("avx512vl"), KILN_FEATURE("avx512vnni"),
      KILN_FEATURE("avx512bf16"), KILN_FEATURE("amx-bf16"), KILN_FEATURE("amx-int8")};
  return features.contains(feature) && features.at(feature) &&
         (!feature.starts_with("amx") ||
          syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0);
}

#endif

}  // namespace kiln
