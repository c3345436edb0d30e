#include "client/build/misses.h"

#include <algorithm>

#include "base/message.h"
#include "client/build/open_model.h"
#include "compiler/driver/plan_model.h"
#include "protocol/schema/kernel_name.h"
#include "protocol/schema/keys.h"
#include "worker/jobs/identity.h"

namespace kiln::client {
namespace {

using worker::CompilerIdentity;

// Returns the model in the report with the same name or source, preferably for the same target. If
// the report has only one model, it returns that.
const ModelResult& CounterpartOf(const Request& request, const Report& old,
                                 const std::string& source) {
  const auto likeness = [&](const ModelResult& model) {
    return std::tuple(!model.error, model.name == request.name, model.source_digest == source,
                      model.target == request.target);
  };
  const auto best = std::ranges::max_element(old.models, {}, likeness);
  Require(
      best != old.models.end() && !best->error &&
          (old.models.size() == 1 || best->name == request.name || best->source_digest == source),
      "the report has no model '", request.name, "' that compiled");
  return *best;
}

std::string Changed(const char* what, const std::string& old, const std::string& fresh) {
  return Cat(what, " (", old, " then, ", fresh, " now)");
}

class MissAnalyzer {
 public:
  MissAnalyzer(const Request& request, const Report& old) : target_(request.target) {
    const compiler::ModelFile model = OpenModel(request);
    const std::string source = SourceDigest(model).Get([] {}).Hex();
    old_ = &CounterpartOf(request, old, source);
    same_source_ = old_->source_digest == source;
    options_ = compiler::OptionsText(*Parsed<schema::PlanJob>(PlanJobFor(request, model)));
    for (const KernelFacts& kernel : old_->kernels) kernels_[kernel.name] = &kernel;
  }

  std::vector<std::string> CausesOf(const ExplainedGroup& group) const {
    std::vector<std::string> causes;
    if (old_->target != target_) causes.push_back(Changed("target", old_->target, target_));
    if (old_->compiler != CompilerIdentity())
      causes.push_back(Changed("compiler", old_->compiler, CompilerIdentity()));
    const auto found = kernels_.find(group.kernel);
    if (found == kernels_.end()) {
      // Options can change a group's graph too.
      if (old_->options != options_) causes.push_back(Changed("options", old_->options, options_));
      if (!same_source_ || causes.empty()) causes.emplace_back("graph (no group had this one)");
      return causes;
    }
    const KernelFacts& kernel = *found->second;
    const Parsed<schema::CompileJob> job(group.job);
    if (const std::string schedule = protocol::ScheduleSourceOf(*job); schedule != kernel.schedule)
      causes.push_back(Changed("schedule", kernel.schedule, schedule));
    // The old key can be recomputed only if the compiler is the same, since another may write its
    // jobs differently. An old tuned schedule must be the same too, since a report does not hold
    // its text.
    const bool other_options = old_->compiler == CompilerIdentity() &&
                               (!kernel.schedule.starts_with("tuned") ||
                                kernel.schedule == protocol::ScheduleSourceOf(*job)) &&
                               KeyAsThen(*job, kernel) != kernel.key;
    if (other_options)
      causes.push_back(old_->options == options_ ? "options (that build had --dump)"
                                                 : Changed("options", old_->options, options_));
    return causes;
  }

 private:
  // Returns the key that the job would have had with the old build's target, schedule and compiler.
  std::string KeyAsThen(schema::CompileJob::Reader job, const KernelFacts& kernel) const {
    using Schedule = schema::KernelOptions::Schedule;
    Draft<schema::CompileJob> then;
    then->setGroup(job.getGroup());
    then->setOptions(job.getOptions());
    if (kernel.schedule.starts_with("tuned")) then->setTuned(job.getTuned());
    then->getOptions().setTarget(old_->target);
    then->getOptions().setSchedule(kernel.schedule == "none" ? Schedule::NONE : Schedule::RULES);
    return protocol::KernelKey(old_->compiler, then.Bytes()).Hex();
  }

  std::string target_;
  const ModelResult* old_;
  bool same_source_;
  std::string options_;
  std::map<std::string, const KernelFacts*> kernels_;
};

}  // namespace

int64_t ExplainMisses(const Request& request, const Report& old,
                      std::vector<ExplainedGroup>& groups) {
  std::set<std::string> keys;
  for (const ModelResult& model : old.models) {
    for (const KernelFacts& kernel : model.kernels) keys.insert(kernel.key);
  }
  const MissAnalyzer analyzer(request, old);
  std::set<std::string> missed;
  for (ExplainedGroup& group : groups) {
    if (!keys.contains(group.key)) missed.insert(group.key);
    group.since = keys.contains(group.key)
                      ? "hit: that build had this kernel"
                      : "miss, for its " + Join(analyzer.CausesOf(group), " and its ");
  }
  return std::ssize(missed);
}

}  // namespace kiln::client
