#pragma once

#include <string>

#include "protocol/jobs.capnp.h"
#include "protocol/tuning.capnp.h"

namespace kiln {

// Both return the message that their job gives.
std::string CompileGroup(std::string_view compile_job);
std::string BuildCandidate(schema::CandidateJob::Reader job);

}  // namespace kiln
