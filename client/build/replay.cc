#include "client/build/replay.h"

#include "base/mapped_file.h"
#include "base/message.h"
#include "worker/jobs/run_job.h"

namespace kiln::client {

FailedJob ReadReproducer(const std::filesystem::path& path) {
  const Parsed<schema::Reproducer> job(
      MappedFile(path).Read([](std::string_view bytes) { return std::string(bytes); }));
  Require(job->getVersion() == schema::Reproducer::FORMAT_VERSION,
          "it is no reproducer of version ", schema::Reproducer::FORMAT_VERSION);
  return {job->getKind(), AsString(job->getCompiler()), AsString(job->getFailure()),
          std::string(AsView(job->getInput()))};
}

void Replay(const FailedJob& job) {
  const protocol::Outcome outcome = worker::RunJob(job.kind, job.input);
  if (const auto* error = std::get_if<Error>(&outcome)) throw Error(*error);
}

}  // namespace kiln::client
