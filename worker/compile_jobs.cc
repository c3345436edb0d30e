#include "worker/compile_jobs.h"

#include <map>

#include "artifacts/keys.h"
#include "compiler/codegen/generate.h"
#include "compiler/ir/graph_text.h"
#include "compiler/launch/compiled_kernel.h"
#include "compiler/launch/kernel_work.h"
#include "compiler/loop/kernel_text.h"
#include "compiler/loop/lower.h"
#include "compiler/schedule/rules.h"
#include "compiler/tuning/candidates.h"
#include "protocol/message.h"

namespace kiln {
namespace {

class GroupCompiler {
 public:
  explicit GroupCompiler(std::string_view job)
      : job_(job),
        options_(job_->getOptions()),
        target_(TargetNamed(AsString(options_.getTarget()))),
        name_(KernelName(job)),
        group_(ParseGraph(AsString(job_->getGroup()))),
        lowered_(Lower(group_)) {}

  // Returns a CompiledKernel.
  std::string Run(Decisions* decisions) {
    const bool replayed = job_->hasTuned() && Replay();
    if (!replayed) {
      kernel_ = lowered_;
      schedule_ = options_.getSchedule() == schema::KernelOptions::Schedule::RULES
                      ? ScheduleByRules(kernel_, target_, options_.getTf32(), decisions)
                      : Schedule();
      Generate();
    }
    Draft<schema::CompiledKernel> compiled;
    compiled->setOutdated(job_->hasTuned() && !replayed);
    WriteKernel(kernel_, code_, *compiled);
    WriteWork(lowered_, compiled->initWork());
    if (options_.getListings()) WriteListings(*compiled);
    return compiled.Bytes();
  }

  const Schedule& schedule() const { return schedule_; }
  const Graph& group() const { return group_; }
  const Target& target() const { return target_; }

 private:
  void Generate() { code_ = GenerateCode(kernel_, target_, options_.getListings(), name_); }

  // A record may be another compiler's, whose steps or loops this one lacks.
  bool Replay() try {
    kernel_ = lowered_;
    schedule_ = ParseSchedule(AsString(job_->getTuned()));
    Apply(schedule_, kernel_);
    Generate();
    return true;
  } catch (...) {
    if (CurrentError().kind() == ErrorKind::kTransient) throw;
    return false;
  }

  void WriteListings(schema::CompiledKernel::Builder out) const {
    const std::map<std::string, std::string> texts = {{".graph", AsString(job_->getGroup())},
                                                      {".lowered.loop", PrintKernel(lowered_)},
                                                      {".schedule", PrintSchedule(schedule_)},
                                                      {".scheduled.loop", PrintKernel(kernel_)},
                                                      {".ll", code_.llvm_ir},
                                                      {code_.gpu ? ".ptx" : ".s", code_.assembly}};
    auto listings = out.initListings(texts.size());
    for (uint32_t i = 0; const auto& [suffix, text] : texts) {
      listings[i].setName(suffix);
      listings[i++].setText(text);
    }
  }

  Parsed<schema::CompileJob> job_;
  schema::KernelOptions::Reader options_;
  const Target& target_;
  std::string name_;
  Graph group_;
  Kernel lowered_;
  Kernel kernel_;
  Schedule schedule_;
  MachineCode code_;
};

}  // namespace

std::string CompileGroup(std::string_view compile_job) {
  return GroupCompiler(compile_job).Run(nullptr);
}

std::string BuildCandidate(schema::CandidateJob::Reader job) {
  GroupCompiler compiler(AsView(job.getJob()));
  Decisions decisions(ReadDepartures(job.getDepartures()));
  Draft<schema::BuiltCandidate> built;
  built->setKernel(AsData(compiler.Run(&decisions)));
  built->setSchedule(PrintSchedule(compiler.schedule()));
  WriteCandidate(decisions, built->initCandidate());
  if (const std::string family = FamilyOf(compiler.group()); !family.empty())
    built->setFamily(AsData(DigestOf(Cat(compiler.target().name, family)).view()));
  return built.Bytes();
}

}  // namespace kiln
