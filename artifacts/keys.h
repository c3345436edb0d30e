#pragma once

// The keys of jobs and of what the store holds. Jobs are canonical messages. All teams share
// kernels; every other key includes the team, so that knowing a digest opens nothing.

#include <string>
#include <string_view>

#include "artifacts/digest.h"
#include "protocol/jobs.capnp.h"

namespace kiln {

Digest KernelKey(const std::string& compiler, std::string_view compile_job);

// `job` is the digest of a PlanJob. A manifest is a function of that job and the compiler alone.
Digest PlanKey(const std::string& team, const std::string& compiler, const Digest& job);
Digest ManifestKey(const std::string& team, const std::string& compiler, const Digest& job);

// Of the bytes with this digest, as a team uploaded them: a chunk, a PlanJob or a WeightList.
Digest UploadKey(const std::string& team, const Digest& digest);
Digest ReproducerKey(const std::string& team, const Digest& job_key);
// Of the list of a published bundle's chunks. In a remote cache it has no team.
Digest PublishedKey(const std::string& team, const Digest& bundle);
// Of the reference evaluator's outputs. `run` is a digest of all that decides them.
Digest ReferenceKey(const std::string& team, const Digest& run);

// The group alone names a kernel, so the name is the same whatever the target and the options are.
std::string KernelName(std::string_view compile_job);

// As bundles and reports give it.
std::string ScheduleSourceOf(schema::KernelOptions::Reader options);

}  // namespace kiln
