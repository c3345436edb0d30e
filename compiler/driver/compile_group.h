#pragma once

#include <string>
#include <string_view>

#include "protocol/schema/jobs.capnp.h"
#include "protocol/schema/tuning.capnp.h"

namespace kiln::compiler {

// Lowers, schedules and generates code for the fusion group of a serialised CompileJob, and returns
// a serialised CompiledKernel. If the compiler had to fall back to slower code, the kernel's
// `fallback` field says why.
std::string CompileGroup(std::string_view compile_job);

// Returns the `fallback` that CompileGroup would give the job, without generating code.
std::string FallbackOfGroup(std::string_view compile_job);

// Like CompileGroup, but applies the departures from the scheduling rules that the tuner wants to
// try. Returns a serialised BuiltCandidate.
std::string BuildCandidate(schema::CandidateJob::Reader job);

}  // namespace kiln::compiler
