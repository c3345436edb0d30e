#include "protocol/schema/keys.h"

#include <initializer_list>

#include "base/message.h"

namespace kiln::protocol {
namespace {

Digest KeyOf(std::initializer_list<std::string_view> parts) {
  Hasher hasher;
  hasher.Add("kiln");
  for (const std::string_view part : parts) {
    hasher.Add(" " + std::to_string(part.size()) + " ");
    hasher.Add(part);
  }
  return hasher.Finish();
}

}  // namespace

Digest KernelKey(const std::string& compiler, std::string_view compile_job) {
  return KeyOf({"kernel", compiler, compile_job});
}

Digest PlanKey(const std::string& team, const std::string& compiler, const Digest& job) {
  return KeyOf({"plan", team, compiler, job.view()});
}

Digest ManifestKey(const std::string& team, const std::string& compiler, const Digest& job) {
  return KeyOf({"manifest", team, compiler, job.view()});
}

Digest UploadKey(const std::string& team, const Digest& digest) {
  return KeyOf({"upload", team, digest.view()});
}

Digest ReproducerKey(const std::string& team, const Digest& job_key) {
  return KeyOf({"reproducer", team, job_key.view()});
}

Digest PublishedKey(const std::string& team, const Digest& bundle) {
  return KeyOf({"published", team, bundle.view()});
}

Digest ReferenceKey(const std::string& team, const Digest& run) {
  return KeyOf({"reference", team, run.view()});
}

Digest TunedKernelOf(schema::CompileJob::Reader job) {
  return KeyOf({"tuned", AsString(job.getGroup()), AsString(job.getOptions().getTarget()),
                job.getOptions().getTf32() ? "tf32" : ""});
}

std::string WithSchedule(schema::CompileJob::Reader job, const std::string& schedule) {
  Draft<schema::CompileJob> tuned(job);
  tuned->setTuned(schedule);
  return tuned.Bytes();
}

Digest TunedJob(const Digest& job, const Digest& set) {
  return KeyOf({"tuned job", job.view(), set.view()});
}

Digest TuningSetKey(const Digest& set) { return KeyOf({"tuning set", set.view()}); }

Digest AllTuningKey() { return KeyOf({"all tuning"}); }

Digest TuningHistoryKey(const std::string& team, const std::string& compiler,
                        std::string_view workload) {
  return KeyOf({"tuning history", team, compiler, workload});
}

}  // namespace kiln::protocol
