#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace kiln::worker {

// Starts another process of this program, which must be the `kiln` command, and returns its id.
// `variables` are added to its environment, each as NAME=VALUE. It gets a process group of its own,
// so that Ctrl-C reaches only the parent. Throws a transient error on failure.
pid_t SpawnSelf(std::vector<std::string> arguments, std::vector<std::string> variables = {});

// Has the calling child process killed when the thread that started it ends. Exits at once if
// `parent` has already gone.
void DieWithParent(pid_t parent);

}  // namespace kiln::worker
