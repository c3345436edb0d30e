#include "base/cpu_quota.h"

#include <gtest/gtest.h>

#include <map>

#include "base/atomic_file.h"
#include "base/temporary_folder.h"

namespace kiln {
namespace {

std::optional<int> QuotaWith(const std::string& mounts, const std::string& groups,
                             const std::map<std::string, std::string>& files) {
  const TemporaryFolder root(testing::TempDir());
  WriteFile(root.path() / "proc/self/mountinfo", "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts);
  WriteFile(root.path() / "proc/self/cgroup", groups);
  for (const auto& [path, text] : files) WriteFile(root.path() / path, text + "\n");
  return CpuQuota(root.path());
}

constexpr const char* kUnified = "30 1 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw\n";

TEST(CpuQuota, IsTheLeastOfAGroupAndItsAncestorsRoundedUp) {
  EXPECT_EQ(QuotaWith(kUnified, "0::/a/b:c/d\n",
                      {{"cg/a/cpu.max", "800000 100000"},
                       {"cg/a/b:c/cpu.max", "125000 50000"},
                       {"cg/a/b:c/d/cpu.max", "max 100000"},
                       {"cg/other/cpu.max", "100000 100000"}}),
            3);
  EXPECT_EQ(QuotaWith(kUnified, "0::/\n", {{"cg/cpu.max", "1000 100000"}}), 1);
}

TEST(CpuQuota, IsFoundInAContainersPartOfVersionOne) {
  EXPECT_EQ(QuotaWith("31 1 0:27 /docker/x /set ro - cgroup cgroup rw,cpuset\n"
                      "32 1 0:28 /docker/x /the\\040cpu ro - cgroup cgroup rw,cpu,cpuacct\n" +
                          std::string(kUnified),
                      "5:cpuset:/docker/x\n4:cpu,cpuacct:/docker/x/job\n0::/\n",
                      {{"the cpu/cpu.cfs_quota_us", "-1"},
                       {"the cpu/cpu.cfs_period_us", "100000"},
                       {"the cpu/job/cpu.cfs_quota_us", "400000"},
                       {"the cpu/job/cpu.cfs_period_us", "100000"},
                       {"set/cpu.cfs_quota_us", "100000"},
                       {"set/cpu.cfs_period_us", "100000"}}),
            4);
}

TEST(CpuQuota, IsAbsentWithoutALimitOnThisProcess) {
  EXPECT_EQ(QuotaWith(kUnified, "0::/a\n", {{"cg/a/cpu.max", "max 100000"}}), std::nullopt);
  EXPECT_EQ(QuotaWith(kUnified, "0::/../a\n", {{"cg/cpu.max", "1 1"}}), std::nullopt);
  EXPECT_EQ(QuotaWith(kUnified, "0::/\n", {{"cg/cpu.max", "5 0"}}), std::nullopt);
  EXPECT_EQ(QuotaWith("", "", {}), std::nullopt);
}

}  // namespace
}  // namespace kiln
