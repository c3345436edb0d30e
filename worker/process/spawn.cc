#include "worker/process/spawn.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "base/error.h"

namespace kiln::worker {
namespace {

std::vector<char*> PointersTo(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

pid_t SpawnSelf(std::vector<std::string> arguments, std::vector<std::string> variables) {
  arguments.insert(arguments.begin(), "kiln");
  for (char** variable = environ; *variable != nullptr; ++variable)
    variables.emplace_back(*variable);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t pid = 0;
  errno = posix_spawn(&pid, "/proc/self/exe", nullptr, &attributes, PointersTo(arguments).data(),
                      PointersTo(variables).data());
  posix_spawnattr_destroy(&attributes);
  if (errno != 0) throw Transient("cannot start a process: ", ErrnoText());
  return pid;
}

void DieWithParent(pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(EXIT_FAILURE);
}

}  // namespace kiln::worker
