#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace kiln {

// Starts this program, which must be the `kiln` command, with more variables of the form
// NAME=VALUE. It gets a process group of its own, so that Ctrl-C reaches only the parent. Throws a
// transient error.
pid_t SpawnSelf(std::vector<std::string> arguments, std::vector<std::string> variables = {});

// For such a child: it is killed when the thread that started it ends.
void DieWithParent(pid_t parent);

}  // namespace kiln
