#pragma once

#include <span>

namespace kiln::worker {

// The main function of a worker process, given the arguments after its subcommand. It takes jobs
// from the coordinator, one at a time. On SIGTERM it finishes the current job and exits. It also
// exits when its parent dies, or when a job exceeds its limit of time or memory.
[[noreturn]] void RunWorkerProcess(std::span<char*> arguments);

}  // namespace kiln::worker
