#include "base/cpu_quota.h"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr int kNoQuota = INT_MAX;

bool ListsCpu(const std::string& list) {
  return ("," + list + ",").find(",cpu,") != std::string::npos;
}

// The table of mounts writes a space or a backslash as a backslash and three octal digits.
fs::path MountedPath(std::string text) {
  for (size_t at = 0; (at = text.find('\\', at)) != std::string::npos && at + 3 < text.size(); ++at)
    text.replace(at, 4, 1, static_cast<char>(std::stoi(text.substr(at + 1, 3), nullptr, 8)));
  return text;
}

// Returns the process's group in the hierarchy that has the CPU controller. Each line of the file
// has the form NUMBER:CONTROLLERS:PATH, and that of version 2 lists no controllers.
fs::path OwnGroup(const fs::path& root, bool version_2) {
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    if (version_2 ? controllers.empty() : ListsCpu(controllers)) return path;
  }
  return {};
}

// A group without a quota has the word "max" in version 2, and -1 in version 1.
int QuotaOfGroup(const fs::path& folder, bool version_2) {
  int64_t quota = 0;
  int64_t period = 0;
  if (version_2) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return kNoQuota;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, kNoQuota));
}

// Takes a line of /proc/self/mountinfo. A container's mount shows only a part of the hierarchy.
int QuotaUnderMount(const fs::path& root, const std::string& line) {
  std::istringstream fields(line);
  std::string skipped;
  std::string top;
  std::string mount_point;
  std::string type;
  std::string options;
  fields >> skipped >> skipped >> skipped >> top >> mount_point;
  while (fields >> skipped && skipped != "-") {
  }
  fields >> type >> skipped >> options;
  const bool version_2 = type == "cgroup2";
  if (!version_2 && !(type == "cgroup" && ListsCpu(options))) return kNoQuota;
  const fs::path below = OwnGroup(root, version_2).lexically_relative(MountedPath(top));
  if (below.empty() || *below.begin() == "..") return kNoQuota;
  fs::path folder = root / MountedPath(mount_point).relative_path();
  int least = QuotaOfGroup(folder, version_2);
  for (const fs::path& name : below)
    least = std::min(least, QuotaOfGroup(folder /= name, version_2));
  return least;
}

}  // namespace

std::optional<int> CpuQuota(const fs::path& root) {
  int least = kNoQuota;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);)
    least = std::min(least, QuotaUnderMount(root, line));
  return least == kNoQuota ? std::nullopt : std::optional(least);
}

}  // namespace kiln
