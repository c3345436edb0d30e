#pragma once

#include <span>

namespace kiln {

// The whole life of a worker process, given the arguments after its subcommand. It takes jobs from
// the coordinator, one at a time. On SIGTERM it finishes the one in hand and leaves; it dies with
// its parent, and when a job passes its limit of time or memory.
[[noreturn]] void RunWorkerProcess(std::span<char*> arguments);

}  // namespace kiln
