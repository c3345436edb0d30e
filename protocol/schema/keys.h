#pragma once

// Computes the keys of jobs and of the store's entries. Jobs must be in canonical form. All teams
// share kernels and tuning records. Every other key includes the team, so that knowing a digest
// gives no access to another team's data.

#include <string>
#include <string_view>

#include "base/digest.h"
#include "protocol/schema/jobs.capnp.h"

namespace kiln::protocol {

Digest KernelKey(const std::string& compiler, std::string_view compile_job);

// `job` is the digest of a PlanJob. A manifest is a function of that job and the compiler alone.
Digest PlanKey(const std::string& team, const std::string& compiler, const Digest& job);
Digest ManifestKey(const std::string& team, const std::string& compiler, const Digest& job);

// Returns the key of a team's upload with this digest: a chunk, a PlanJob or a WeightList.
Digest UploadKey(const std::string& team, const Digest& digest);
// Returns the key of the Reproducer of a job that failed.
Digest ReproducerKey(const std::string& team, const Digest& job_key);
// Returns the key of the list of a published bundle's chunks. For a remote cache, `team` is empty.
Digest PublishedKey(const std::string& team, const Digest& bundle);
// Returns the key of the reference evaluator's outputs. `run` is a digest of everything that
// determines them.
Digest ReferenceKey(const std::string& team, const Digest& run);

// Returns the digest by which a tuning record identifies its kernel. It covers the job's group,
// target and precision, but not the compiler, so records outlast a change of compiler.
Digest TunedKernelOf(schema::CompileJob::Reader job);
// Returns `job` in canonical form, with a tuning record's schedule set in it.
std::string WithSchedule(schema::CompileJob::Reader job, const std::string& schedule);
// Combines the digests of a PlanJob and of a set of tuning records. The result takes the place of
// the job's digest in ManifestKey.
Digest TunedJob(const Digest& job, const Digest& set);
Digest TuningSetKey(const Digest& set);
// Returns the key under which a remote cache or an export holds all the tuning records.
Digest AllTuningKey();
// Returns the key of the TuningHistory of a canonical Workload.
Digest TuningHistoryKey(const std::string& team, const std::string& compiler,
                        std::string_view workload);

}  // namespace kiln::protocol
