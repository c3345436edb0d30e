#include "worker/jobs/run_job.h"

#include "artifacts/bundle/link.h"
#include "base/message.h"
#include "compiler/driver/compile_group.h"
#include "compiler/driver/plan_model.h"
#include "worker/jobs/identity.h"

namespace kiln::worker {
namespace {

std::string LinkModel(schema::LinkJob::Reader job) {
  Draft<schema::Manifest> manifest;
  artifacts::Link(job, CompilerIdentity(), *manifest);
  return manifest.Bytes();
}

}  // namespace

protocol::Outcome RunJob(schema::JobKind kind, std::string_view input) try {
  switch (kind) {
    case schema::JobKind::PLAN:
      return compiler::PlanModel(*Parsed<schema::PlanJob>(input));
    case schema::JobKind::COMPILE:
      return compiler::CompileGroup(input);
    case schema::JobKind::CANDIDATE:
      return compiler::BuildCandidate(*Parsed<schema::CandidateJob>(input));
    case schema::JobKind::MEASURE:
      return Unsupported("this worker measures nothing");
    case schema::JobKind::LINK:
      return LinkModel(*Parsed<schema::LinkJob>(input));
    case schema::JobKind::TRIAL:
      return Unsupported("a trial runs only on a farm, which has its weights");
  }
  return Unsupported("this worker does not know that kind of job");
} catch (...) {
  return CurrentError();
}

}  // namespace kiln::worker
