#pragma once

#include <sys/types.h>

#include <string>

namespace kiln {

// The whole life of a worker process: it takes jobs from the coordinator at `endpoint`, one at a
// time, until it is killed, its parent dies, or the coordinator aborts a job.
[[noreturn]] void RunWorkerProcess(const std::string& endpoint, const std::string& name,
                                   pid_t parent);

}  // namespace kiln
