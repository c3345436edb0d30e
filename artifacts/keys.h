#pragma once

// The keys of jobs and of what the store holds. Jobs are canonical messages. All teams share
// kernels and tuning records; every other key includes the team, so that knowing a digest opens
// nothing.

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

// What a tuning record is for: the job's group, target and precision, and no compiler.
Digest TunedKernelOf(schema::CompileJob::Reader job);
// The canonical job with a record's schedule.
std::string WithSchedule(schema::CompileJob::Reader job, const std::string& schedule);
// What stands for the digest of a PlanJob in its manifest's key, given a set of records to use.
Digest TunedJob(const Digest& job, const Digest& set);
Digest TuningSetKey(const Digest& set);
// In a remote cache or an export, of all the records.
Digest AllTuningKey();
// Of what has been tried for a canonical Workload.
Digest TuningHistoryKey(const std::string& team, const std::string& compiler,
                        std::string_view workload);

// The group alone names a kernel, so the name is the same whatever the target and the options are.
std::string KernelName(std::string_view compile_job);

// As bundles and reports give it.
std::string ScheduleSourceOf(schema::CompileJob::Reader job);

}  // namespace kiln
