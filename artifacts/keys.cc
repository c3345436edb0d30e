#include "artifacts/keys.h"

#include "protocol/jobs.capnp.h"
#include "protocol/message.h"

namespace kiln {
namespace {

constexpr size_t kNameDigits = 12;

Digest KeyOf(std::string_view kind, const std::string& compiler, std::string_view job) {
  Hasher hasher;
  hasher.Add(Cat("kiln ", kind, " ", compiler.size(), " ", compiler));
  hasher.Add(job);
  return hasher.Finish();
}

}  // namespace

Digest PlanKey(const std::string& compiler, std::string_view plan_job) {
  return KeyOf("plan", compiler, plan_job);
}
Digest KernelKey(const std::string& compiler, std::string_view compile_job) {
  return KeyOf("kernel", compiler, compile_job);
}
Digest ManifestKey(const std::string& compiler, std::string_view plan_job) {
  return KeyOf("manifest", compiler, plan_job);
}

std::string KernelName(std::string_view compile_job) {
  return DigestOf(AsString(Parsed<schema::CompileJob>(compile_job)->getGroup()))
      .Hex()
      .substr(0, kNameDigits);
}

}  // namespace kiln
