#pragma once

#include <span>
#include <string>
#include <string_view>

#include "protocol/outcome.h"

namespace kiln {

// The subcommand of `kiln` that RunMeasureJob starts.
inline constexpr const char* kMeasureSubcommand = "measure-process";

// Takes a MeasureJob, and gives a Measurement. The kernels run in a child process, and one that
// crashes or hangs there costs the others nothing but time.
Outcome RunMeasureJob(std::string_view input);
// The life of that child, given the arguments after its subcommand.
int RunMeasureProcess(std::span<char*> arguments);

}  // namespace kiln
