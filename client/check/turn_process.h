#pragma once

// The child process that runs a bundle's turns for turns.h.

#include <filesystem>

namespace kiln::client {

inline constexpr const char* kTurnSubcommand = "turn-process";

// The main function of `kiln turn-process BUNDLE`. The bytes of its first message are a Trial.
[[noreturn]] void RunTurnProcess(const std::filesystem::path& bundle);

}  // namespace kiln::client
