#pragma once

// Running machine code in a child process, so that a crash or a hang is an error like any other.

#include <functional>
#include <span>
#include <string>
#include <vector>

namespace kiln {

// Starts `kiln SUBCOMMAND`, which must call ServeParent, and returns its result or throws its
// error. A child that dies, of an alarm too, is an invalid-input error.
std::string RunInChild(const char* subcommand, std::string_view input,
                       const std::vector<std::string>& words = {});

// The life of that child, given the arguments after its subcommand. `work` gets the input and the
// words.
int ServeParent(std::span<char*> arguments,
                const std::function<std::string(std::string_view, std::span<char*>)>& work);

}  // namespace kiln
