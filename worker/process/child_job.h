#pragma once

// Running machine code in a child process, so that a crash or a hang is an error like any other.

#include <functional>
#include <span>
#include <string>
#include <vector>

namespace kiln::worker {

// Runs `kiln SUBCOMMAND`, which must call ServeParent, and waits for it. Returns its result or
// throws its error. Throws an invalid-input error if the child crashes or is ended by an alarm.
std::string RunInChild(const char* subcommand, std::string_view input,
                       const std::vector<std::string>& words = {});

// The main function of that child, given the arguments after its subcommand. It calls `work` with
// the parent's `input` and `words`, sends back the result or the error, and returns the exit
// status.
int ServeParent(std::span<char*> arguments,
                const std::function<std::string(std::string_view, std::span<char*>)>& work);

}  // namespace kiln::worker
