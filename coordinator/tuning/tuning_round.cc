#include "coordinator/tuning/tuning_round.h"

#include <algorithm>
#include <cmath>

#include "protocol/schema/keys.h"

namespace kiln::coordinator {
namespace {

using Departures = capnp::List<schema::Departure>::Reader;

constexpr size_t kMaxCandidates = 64;
constexpr size_t kMaxRequestBytes = size_t{1} << 20;
constexpr size_t kMaxRemembered = 1000;
constexpr size_t kMaxSeeds = 8;

std::string TextOf(Departures departures) {
  std::string text;
  for (const auto each : departures)
    text += Cat(AsString(each.getName()), "=", each.getValue(), " ");
  return text;
}

std::string CandidateJobFor(std::string_view compile_job, Departures departures = {}) {
  Draft<schema::CandidateJob> job;
  job->setJob(AsData(compile_job));
  job->setDepartures(departures);
  return job.Bytes();
}

}  // namespace

TuningRound::TuningRound(schema::TuningRequest::Round::Reader request, std::string team,
                         artifacts::Store& store, TuningRecords& records)
    : store_(store), records_(records), team_(std::move(team)) {
  Require(request.getCandidates().size() <= kMaxCandidates &&
              request.totalSize().wordCount * sizeof(capnp::word) <= kMaxRequestBytes,
          "a round of tuning is past the limit of ", kMaxCandidates, " candidates or ",
          kMaxRequestBytes >> 20, " MiB");
  const std::string_view bytes = AsView(request.getWorkload().getJob());
  const Parsed<schema::CompileJob> job(bytes);
  Require(!job->hasTuned() && !job->getOptions().getListings() &&
              job->getOptions().getSchedule() == schema::KernelOptions::Schedule::RULES,
          "tuning starts from a plain job for the rules");
  workload_ = CanonicalBytes(request.getWorkload());
  target_ = protocol::PlainName(AsString(job->getOptions().getTarget()), "a target");
  kernel_ = protocol::TunedKernelOf(*job);
  history_key_ = protocol::TuningHistoryKey(team_, AsString(request.getCompiler()), workload_);
  if (const std::optional<std::string> history = store.Get(history_key_))
    history_.emplace(*history);
  if (const auto record = records.all().find(kernel_); record != records.all().end())
    record_ = AsString(record->second->getSchedule());

  jobs_.push_back(CandidateJobFor(bytes));
  if (!record_.empty()) jobs_.push_back(CandidateJobFor(protocol::WithSchedule(*job, record_)));
  for (const auto departures : request.getCandidates())
    jobs_.push_back(CandidateJobFor(bytes, departures));
}

std::string TuningRound::MeasureJobFor(const std::vector<protocol::Outcome>& built) {
  if (const auto* error = std::get_if<Error>(built.data())) throw Error(*error);
  std::set<std::string> tried;
  for (const auto each :
       history_ ? (*history_)->getCandidates() : schema::TuningHistory::Reader().getCandidates())
    tried.insert(TextOf(each.getDepartures()));
  std::set<Digest> code;
  for (size_t i = 0; i < built.size(); ++i) {
    // Most candidates that fail are combinations that the rules refuse, which is not worth
    // reporting.
    if (const auto* error = std::get_if<Error>(&built[i])) {
      if (!error->is_refusal()) faults_.push_back(Cat("a candidate was dropped: ", error->what()));
      continue;
    }
    Built each(std::get<std::string>(built[i]));
    const bool is_record = i == 1 && !record_.empty();
    const bool is_new = tried.insert(TextOf(each->getCandidate().getDepartures())).second;
    if (is_record ? Parsed<schema::CompiledKernel>(AsView(each->getKernel()))->getOutdated()
                  : i > 0 && !is_new)
      continue;
    const bool differs = code.insert(DigestOf(AsView(each->getKernel()))).second;
    if (is_record && differs) champion_ = entrants_.size();
    if (differs || !is_record) (differs ? entrants_ : repeats_).push_back(std::move(each));
  }
  Draft<schema::MeasureJob> job;
  job->setWorkload(*Parsed<schema::Workload>(workload_));
  job->setChampion(champion_);
  auto kernels = job->initKernels(entrants_.size());
  for (uint32_t i = 0; i < kernels.size(); ++i) kernels.set(i, entrants_[i]->getKernel());
  return job.Bytes();
}

// The rules' candidate stays first, and the others are sorted by time. Beyond kMaxRemembered, the
// untimed and the slowest are forgotten.
void TuningRound::WriteHistory(schema::Measurement::Reader measured,
                               schema::TuningHistory::Builder out) const {
  const auto ratio_of = [&](size_t entrant) { return measured.getEntrants()[entrant].getRatio(); };
  std::vector<std::pair<schema::Candidate::Reader, double>> all;
  if (history_) {
    const auto record = records_.all().find(kernel_);
    for (const auto each : (*history_)->getCandidates()) {
      const bool timed_again =
          champion_ > 0 && record != records_.all().end() &&
          TextOf(each.getDepartures()) == TextOf(record->second->getDepartures());
      all.emplace_back(each, timed_again ? ratio_of(champion_) : each.getRatio());
    }
  }
  for (size_t i = 0; i < entrants_.size(); ++i) {
    if (i == 0 ? all.empty() : i != champion_)
      all.emplace_back(entrants_[i]->getCandidate(), ratio_of(i));
  }
  for (const Built& repeat : repeats_) all.emplace_back(repeat->getCandidate(), 0);
  std::ranges::stable_sort(all.begin() + 1, all.end(), {}, [](const auto& each) {
    return std::pair(each.second == 0, each.second);
  });
  auto list = out.initCandidates(std::min(all.size(), kMaxRemembered));
  for (uint32_t i = 0; i < list.size(); ++i) {
    list.setWithCaveats(i, all[i].first);
    list[i].setRatio(all[i].second);
  }
  out.setSeconds(measured.getSeconds());
}

void TuningRound::KeepRecord(schema::Measurement::Reader measured, const std::string& supplier,
                             WallTime now) {
  const Built& winner = entrants_[measured.getChampion()];
  const auto old = records_.all().find(kernel_);
  Draft<schema::TuningRecord> record;
  record->setKernel(AsData(kernel_.view()));
  if (measured.getChampion() > 0) record->setSchedule(winner->getSchedule());
  record->setTime(
      std::max(now.count(), old == records_.all().end() ? 0 : old->second->getTime() + 1));
  record->setFamily(winner->getFamily());
  record->setDepartures(winner->getCandidate().getDepartures());
  record->setSpeedup(1 / measured.getEntrants()[measured.getChampion()].getRatio());
  record->setMachine(measured.getMachine());
  record->setSupplier(supplier);
  records_.Put(*record);
}

void TuningRound::WriteSeeds(schema::RoundResult::Builder out) const {
  const std::string_view family = AsView(entrants_[0]->getFamily());
  std::vector<schema::TuningRecord::Reader> kin(1);
  for (const auto& [kernel, record] : records_.all()) {
    if (kernel == kernel_) {
      kin[0] = *record;
    } else if (!family.empty() && AsView(record->getFamily()) == family) {
      kin.push_back(*record);
    }
  }
  std::ranges::stable_sort(kin.begin() + 1, kin.end(), std::greater(),
                           &schema::TuningRecord::Reader::getSpeedup);
  auto seeds = out.initSeeds(std::min(kin.size(), kMaxSeeds));
  for (uint32_t i = 0; i < seeds.size(); ++i) seeds.set(i, kin[i].getDepartures());
}

std::string TuningRound::Conclude(schema::Measurement::Reader measured, const std::string& supplier,
                                  WallTime now) {
  const std::vector<schema::Measurement::Entrant::Reader> results =
      ToVector(measured.getEntrants());
  const auto is_sane = [](double value) { return std::isfinite(value) && value >= 0; };
  Require(
      results.size() == entrants_.size() && measured.getChampion() < results.size() &&
          results[measured.getChampion()].getRatio() > 0 && is_sane(measured.getSeconds()) &&
          std::ranges::all_of(results, is_sane, &schema::Measurement::Entrant::Reader::getRatio),
      "the measurement is malformed");
  Draft<schema::RoundResult> result;
  WriteHistory(measured, result->initHistory());
  store_.Put(history_key_, CanonicalBytes(result->getHistory().asReader()),
             {team_, {}, {supplier}});

  // A record that another run has made meanwhile was not among the entrants, so it stays.
  const auto current = records_.all().find(kernel_);
  const bool record_is_unchanged =
      record_ == (current == records_.all().end() ? "" : AsString(current->second->getSchedule()));
  result->setKept(measured.getChampion() != champion_ && record_is_unchanged);
  if (result->getKept()) KeepRecord(measured, supplier, now);
  result->setRatio(results[measured.getChampion()].getRatio());
  WriteSeeds(*result);
  std::vector<std::string> faults = faults_;
  for (size_t i = 1; i < results.size(); ++i) {
    if (i != champion_ && results[i].getRatio() > 0) result->setMeasured(result->getMeasured() + 1);
    if (results[i].getFaulty())
      faults.push_back(
          Cat(i == champion_ ? "its record " : TextOf(entrants_[i]->getCandidate().getDepartures()),
              "was dropped: ", AsString(results[i].getFailure())));
  }
  Fill(result->initFaults(faults.size()), faults);
  return result.Bytes();
}

}  // namespace kiln::coordinator
