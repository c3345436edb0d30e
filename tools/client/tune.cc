#include "tools/client/tune.h"

#include <algorithm>
#include <cmath>
#include <list>
#include <numeric>
#include <ranges>

#include "artifacts/digest.h"
#include "compiler/tuning/search.h"
#include "protocol/jobs.capnp.h"
#include "protocol/outcome.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kCandidatesInRound = 10;
// A kernel's claim on the budget shrinks by this with each round that finds nothing.
constexpr double kFading = 0.8;
// Workers take a moment to join a coordinator that has just started.
constexpr std::chrono::seconds kWorkerPatience(5);
constexpr std::chrono::seconds kLongestOverrun(10);
constexpr std::chrono::seconds kCensusInterval(5);
constexpr size_t kMostRounds = 256;
constexpr double kPoints = 200;
constexpr size_t kIdDigits = 16;

// Where the search of one kernel stands.
struct Effort {
  double seconds() const { return last ? (*last)->getHistory().getSeconds() : task.guess; }
  // What is done already counts, so a resumed run goes on where it stopped.
  double claim() const {
    const double tried = last ? (*last)->getHistory().getCandidates().size() : 0;
    return launches * seconds() * ratio * promise / std::pow(1 + tried / kCandidatesInRound, 2);
  }

  Departures departures() const {
    return last && (*last)->getSeeds().size() > 0 ? ReadDepartures((*last)->getSeeds()[0])
                                                  : Departures();
  }

  const TuningTask& task;
  Search search;
  std::string target;
  double launches;
  std::optional<Parsed<schema::RoundResult>> last;
  double ratio = 1;
  int timings = 0;  // Of the schedule that `ratio` is for.
  double promise = 1;
  bool improved = false;
  bool busy = false;
  bool done = false;
};

class Tuner {
 public:
  Tuner(const std::vector<TuningTask>& tasks, size_t models, const TuneOptions& options,
        const BuildOptions& build, Farm& farm, TuningObserver& observer)
      : models_(models), options_(options), build_(build), farm_(farm), observer_(observer) {
    Hasher id;
    id.Add(Cat(build.CompilerOrOwn(), " ", options.budget.count()));
    efforts_.reserve(tasks.size());
    for (const TuningTask& task : tasks) {
      id.Add(task.workload);
      const Parsed<schema::CompileJob> job(
          AsView(Parsed<schema::Workload>(task.workload)->getJob()));
      const auto counts = std::views::values(task.launches);
      efforts_.push_back({task, Search(options.seed + efforts_.size()),
                          AsString(job->getOptions().getTarget()),
                          std::reduce(counts.begin(), counts.end())});
    }
    id_ = id.Finish().Hex().substr(0, kIdDigits);
  }

  TuningProgress Run() {
    Resume();
    for (;; farm_.AwaitNews()) {
      Poll();
      observer_.Progressed(Progress());
      const double left = options_.budget.count() - Seconds();
      if (left > 0 && StartRounds()) Poll();
      if (rounds_.empty() && (left <= 0 || std::ranges::all_of(efforts_, &Effort::done))) break;
      if (-left > kLongestOverrun.count()) break;
    }
    if (obstacle_ && Progress().measured_kernels == 0) throw Error(*obstacle_);
    Note(true);
    TuningProgress progress = Progress();
    for (const Effort& effort : efforts_) {
      const double seconds = effort.launches * effort.seconds();
      if (effort.last)
        progress.measured.push_back({effort.task.name,
                                     effort.target,
                                     {seconds, seconds * effort.ratio},
                                     effort.departures()});
    }
    std::ranges::stable_sort(progress.measured, std::greater(),
                             [](const auto& kernel) { return kernel.times.by_rules; });
    return progress;
  }

 private:
  struct Round {
    Effort& effort;
    std::vector<Departures> candidates;
    uint64_t id = RandomId();
    std::optional<Clock::time_point> refused;  // Since when.
  };

  double Seconds() const {
    return resumed_at_ + std::chrono::duration<double>(Clock::now() - started_).count();
  }

  void Resume() {
    const Farm::Answer answer = farm_.Ask(ToTuning([&](auto request) { request.setRecall(id_); }));
    if (answer->getChunk().size() == 0) return;
    const Parsed<schema::TuningRun> run(AsView(answer->getChunk()));
    if (run->getFinished()) return;
    for (const auto point : run->getPoints())
      points_.emplace_back(resumed_at_ = point.getSeconds(), point.getSpeedup());
    candidates_ = static_cast<int64_t>(run->getCandidates());
  }

  // The last point is the present, and the others are evenly spread.
  void Note(bool finished) {
    const TuningProgress progress = Progress();
    if (points_.size() > 1 &&
        points_.back().first - points_.end()[-2].first < options_.budget.count() / kPoints)
      points_.pop_back();
    points_.emplace_back(progress.seconds, progress.fleet.speedup());
    farm_.Ask(ToTuning([&](schema::TuningRequest::Builder request) {
      auto run = request.initNote();
      run.setId(id_);
      run.setFinished(finished);
      run.setBudget(options_.budget.count());
      run.setModels(models_);
      run.setKernels(efforts_.size());
      run.setCandidates(candidates_);
      auto points = run.initPoints(points_.size());
      for (uint32_t i = 0; i < points.size(); ++i) {
        points[i].setSeconds(points_[i].first);
        points[i].setSpeedup(points_[i].second);
      }
    }));
  }

  TuningProgress Progress() const {
    TuningProgress progress{.seconds = Seconds(),
                            .resumed_at = resumed_at_,
                            .kernels = std::ssize(efforts_),
                            .candidates = candidates_};
    for (const Effort& effort : efforts_) {
      progress.measured_kernels += effort.last ? 1 : 0;
      progress.improved_kernels += effort.improved ? 1 : 0;
      for (const auto& [model, launches] : effort.task.launches) {
        for (TuningProgress::Times* times : {&progress.fleet, &progress.models[model]}) {
          times->by_rules += launches * effort.seconds();
          times->tuned += launches * effort.seconds() * effort.ratio;
        }
      }
    }
    return progress;
  }

  // For each host that measures, one round to measure and one to build.
  size_t Room() {
    if (Clock::now() < next_census_) return room_;
    next_census_ = Clock::now() + kCensusInterval;
    const Farm::Answer answer = farm_.Ask([](auto call) { call.setOverview(); });
    std::set<std::string> hosts;
    for (const auto workers : answer->getOverview().getWorkers()) {
      if (workers.getAbilities().getMeasures().size() > 0)
        hosts.insert(AsString(workers.getAbilities().getHost()));
    }
    return room_ = std::clamp<size_t>(2 * hosts.size(), 2, kMostRounds);
  }

  std::vector<Departures> Propose(Effort& effort) const {
    std::vector<Departures> seeds;
    for (const auto seed : (*effort.last)->getSeeds()) seeds.push_back(ReadDepartures(seed));
    std::vector<Departures> lessons;
    for (const Effort& other : efforts_) {
      if (other.target == effort.target && other.ratio < 1) lessons.push_back(other.departures());
    }
    return effort.search.Propose((*effort.last)->getHistory(), seeds, lessons, kCandidatesInRound);
  }

  bool StartRounds() {
    const size_t before = rounds_.size();
    while (rounds_.size() < Room()) {
      auto free =
          efforts_ | std::views::filter([](auto& each) { return !each.busy && !each.done; });
      if (free.empty()) break;
      Effort& effort = *std::ranges::max_element(free, {}, &Effort::claim);
      std::vector<Departures> candidates;
      if (effort.last) candidates = Propose(effort);
      effort.done = effort.last && candidates.empty();
      effort.busy = !effort.done;
      if (effort.busy) rounds_.emplace_back(effort, std::move(candidates));
    }
    return rounds_.size() > before;
  }

  uint64_t Post(const Round& round) {
    return farm_.Post(ToTuning([&](schema::TuningRequest::Builder request) {
      auto out = request.initRound();
      out.setId(round.id);
      out.setCompiler(build_.CompilerOrOwn());
      out.setPriority(static_cast<uint16_t>(build_.priority));
      out.setWorkload(*Parsed<schema::Workload>(round.effort.task.workload));
      auto lists = out.initCandidates(round.candidates.size());
      for (uint32_t i = 0; const Departures& each : round.candidates)
        WriteDepartures(each, lists.init(i++, each.size()));
    }));
  }

  void Poll() {
    std::vector<uint64_t> calls;
    for (const Round& round : rounds_) calls.push_back(Post(round));
    auto call = calls.begin();
    if (rounds_.remove_if([&](Round& round) { return HasEnded(round, *call++); }) > 0) Note(false);
  }

  bool HasEnded(Round& round, uint64_t call) {
    const Farm::Answer answer = farm_.AwaitAny(call);
    if (answer->isChunk()) {
      Take(round, AsView(answer->getChunk()));
    } else if (!answer->isFailure()) {
      round.refused.reset();
      return false;
    } else if (const Error error = ReadFailure(answer->getFailure());
               error.kind() != ErrorKind::kTransient) {
      observer_.Warned(Cat("the kernel ", round.effort.task.name, " is left out: ", error.what()));
      round.effort.done = true;
    } else {
      if (!round.refused) round.refused = Clock::now();
      if (Clock::now() - *round.refused < kWorkerPatience) return false;
      // Workers that have been there may come back, for as long as the budget lasts.
      const bool waits = served_.contains(round.effort.target);
      if (waits && !obstacle_) observer_.Warned(Cat("waiting: ", error.what()));
      obstacle_ = error;
      if (waits) return false;
      LeaveOut(round.effort.target, error);
    }
    round.effort.busy = false;
    return true;
  }

  void LeaveOut(const std::string& target, const Error& error) {
    if (!left_out_.insert(target).second) return;
    for (Effort& effort : efforts_) effort.done |= effort.target == target;
    if (!std::ranges::all_of(efforts_, &Effort::done) || !served_.empty())
      observer_.Warned(Cat("the kernels for ", target, " are left out: ", error.what()));
  }

  void Take(const Round& round, std::string_view bytes) {
    Effort& effort = round.effort;
    const schema::RoundResult::Reader result = *effort.last.emplace(bytes);
    served_.insert(effort.target);
    candidates_ += result.getMeasured();
    effort.improved |= result.getKept();
    if (result.getKept()) effort.timings = 0;
    effort.ratio += (result.getRatio() - effort.ratio) / ++effort.timings;
    if (!round.candidates.empty()) effort.promise = result.getKept() ? 1 : effort.promise * kFading;
    for (const auto fault : result.getFaults())
      observer_.Warned(Cat("of the kernel ", effort.task.name, ", ", AsString(fault)));
  }

  size_t models_;
  const TuneOptions& options_;
  const BuildOptions& build_;
  Farm& farm_;
  TuningObserver& observer_;
  std::string id_;
  std::vector<Effort> efforts_;
  std::list<Round> rounds_;
  Clock::time_point started_ = Clock::now();
  double resumed_at_ = 0;
  int64_t candidates_ = 0;
  std::vector<std::pair<double, double>> points_;
  Clock::time_point next_census_;
  size_t room_ = 0;
  std::set<std::string> served_;  // These two are targets.
  std::set<std::string> left_out_;
  std::optional<Error> obstacle_;
};

}  // namespace

TuningProgress Tune(const std::vector<TuningTask>& tasks, size_t models, const TuneOptions& options,
                    const BuildOptions& build, Farm& farm, TuningObserver& observer) {
  return Tuner(tasks, models, options, build, farm, observer).Run();
}

}  // namespace kiln
