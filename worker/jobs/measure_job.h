#pragma once

#include <span>
#include <string>
#include <string_view>

#include "protocol/schema/outcome.h"

namespace kiln::worker {

// The subcommand of `kiln` that RunMeasureJob starts.
inline constexpr const char* kMeasureSubcommand = "measure-process";

// Runs a serialised MeasureJob, and returns a serialised Measurement or an error. The kernels run
// in a child process. A candidate that crashes or hangs is reported as faulty, and the others are
// still measured.
protocol::Outcome RunMeasureJob(std::string_view input);
// The main function of that child, given the arguments after its subcommand.
int RunMeasureProcess(std::span<char*> arguments);

}  // namespace kiln::worker
