#include "artifacts/store/tuning_set.h"

#include "base/message.h"
#include "protocol/schema/keys.h"

namespace kiln::artifacts {

capnp::List<schema::TuningRecord>::Reader RecordsIn(schema::TuningSet::Reader set) {
  Require(set.getVersion() == schema::TuningSet::FORMAT_VERSION,
          "the tuning records have format version ", set.getVersion(),
          ", and this Kiln reads version ", schema::TuningSet::FORMAT_VERSION);
  return set.getRecords();
}

TuningSet TuningSet::From(std::string_view bytes) {
  const Parsed<schema::TuningSet> message(bytes);
  TuningSet set;
  for (const auto record : RecordsIn(*message))
    set.schedules[Digest::FromBytes(AsView(record.getKernel()))] = AsString(record.getSchedule());
  return set;
}

std::string TuningSet::Bytes() const {
  Draft<schema::TuningSet> set;
  set->setVersion(schema::TuningSet::FORMAT_VERSION);
  auto records = set->initRecords(schedules.size());
  for (uint32_t i = 0; const auto& [kernel, schedule] : schedules) {
    records[i].setKernel(AsData(kernel.view()));
    records[i++].setSchedule(schedule);
  }
  return set.Bytes();
}

std::string TuningSet::ApplyTo(std::string_view plan_bytes, TuningSet& used) const {
  Draft<schema::Plan> plan(*Parsed<schema::Plan>(plan_bytes));
  auto jobs = plan->getKernels();
  for (uint32_t i = 0; i < jobs.size(); ++i) {
    const Parsed<schema::CompileJob> job(AsView(jobs[i]));
    const auto found = schedules.find(protocol::TunedKernelOf(*job));
    if (found == schedules.end() ||
        job->getOptions().getSchedule() != schema::KernelOptions::Schedule::RULES)
      continue;
    used.schedules.insert(*found);
    jobs.set(i, AsData(protocol::WithSchedule(*job, found->second)));
  }
  if (!used.schedules.empty()) plan->setTuning(AsData(DigestOf(used.Bytes()).view()));
  return plan.Bytes();
}

}  // namespace kiln::artifacts
