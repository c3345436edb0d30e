#include "artifacts/keys.h"

#include <initializer_list>

#include "protocol/message.h"

namespace kiln {
namespace {

constexpr size_t kNameDigits = 12;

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

std::string ScheduleSourceOf(schema::KernelOptions::Reader options) {
  return options.getSchedule() == schema::KernelOptions::Schedule::NONE ? "none" : "rules";
}

std::string KernelName(std::string_view compile_job) {
  return DigestOf(AsString(Parsed<schema::CompileJob>(compile_job)->getGroup()))
      .Hex()
      .substr(0, kNameDigits);
}

}  // namespace kiln
