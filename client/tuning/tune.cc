#include "client/tuning/tune.h"

#include <algorithm>
#include <cmath>
#include <list>
#include <numeric>
#include <ranges>

#include "base/digest.h"
#include "compiler/tuning/search.h"
#include "protocol/schema/jobs.capnp.h"
#include "protocol/schema/outcome.h"

namespace kiln::client {
namespace {

using compiler::Departures;
using Clock = std::chrono::steady_clock;

constexpr size_t kCandidatesInRound = 10;
// A kernel's claim on the budget is multiplied by this after each round that finds nothing.
constexpr double kFading = 0.8;
// Workers take a moment to join a coordinator that has just started.
constexpr std::chrono::seconds kWorkerTimeout(5);
constexpr std::chrono::seconds kLongestOverrun(10);
constexpr std::chrono::seconds kHostCountInterval(5);
constexpr size_t kMaxRounds = 256;
constexpr double kPoints = 200;
constexpr size_t kIdDigits = 16;

// The state of the search for one kernel.
struct KernelSearch {
  double seconds() const { return last ? (*last)->getHistory().getSeconds() : task.guess; }
  // Returns the kernel's claim on the budget; the highest gets the next round. It falls with the
  // number of candidates in the kernel's stored history, so a resumed run goes on where it stopped.
  double claim() const {
    const double tried = last ? (*last)->getHistory().getCandidates().size() : 0;
    return launches * seconds() * ratio * promise / std::pow(1 + tried / kCandidatesInRound, 2);
  }

  Departures departures() const {
    return last && (*last)->getSeeds().size() > 0 ? compiler::ReadDepartures((*last)->getSeeds()[0])
                                                  : Departures();
  }

  const TuningTask& task;
  compiler::Search search;
  std::string target;
  double launches;
  std::optional<Parsed<schema::RoundResult>> last;
  double ratio = 1;  // The mean time of its present schedule, divided by that of the rules.
  int timings = 0;   // The number of measurements behind `ratio`.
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
    searches_.reserve(tasks.size());
    for (const TuningTask& task : tasks) {
      id.Add(task.workload);
      const Parsed<schema::CompileJob> job(
          AsView(Parsed<schema::Workload>(task.workload)->getJob()));
      const auto counts = std::views::values(task.launches);
      searches_.push_back({task, compiler::Search(options.seed + searches_.size()),
                           AsString(job->getOptions().getTarget()),
                           std::reduce(counts.begin(), counts.end())});
    }
    id_ = id.Finish().Hex().substr(0, kIdDigits);
  }

  TuningProgress Run() {
    Resume();
    for (;; farm_.AwaitNotification()) {
      Poll();
      observer_.Progressed(Progress());
      const double left = options_.budget.count() - Seconds();
      if (left > 0 && StartRounds()) Poll();
      if (rounds_.empty() && (left <= 0 || std::ranges::all_of(searches_, &KernelSearch::done)))
        break;
      if (-left > kLongestOverrun.count()) break;
    }
    if (obstacle_ && Progress().measured_kernels == 0) throw Error(*obstacle_);
    Note(true);
    TuningProgress progress = Progress();
    for (const KernelSearch& kernel_search : searches_) {
      const double seconds = kernel_search.launches * kernel_search.seconds();
      if (kernel_search.last)
        progress.measured.push_back({kernel_search.task.name,
                                     kernel_search.target,
                                     {seconds, seconds * kernel_search.ratio},
                                     kernel_search.departures()});
    }
    std::ranges::stable_sort(progress.measured, std::greater(),
                             [](const auto& kernel) { return kernel.times.by_rules; });
    return progress;
  }

 private:
  struct Round {
    KernelSearch& kernel_search;
    std::vector<Departures> candidates;
    uint64_t id = RandomId();
    std::optional<Clock::time_point> refused;  // Since when the farm has been refusing it.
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

  // Saves the run's progress on the farm. The last point is the present, and the others are evenly
  // spread over the budget.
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
      run.setKernels(searches_.size());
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
                            .kernels = std::ssize(searches_),
                            .candidates = candidates_};
    for (const KernelSearch& kernel_search : searches_) {
      progress.measured_kernels += kernel_search.last ? 1 : 0;
      progress.improved_kernels += kernel_search.improved ? 1 : 0;
      for (const auto& [model, launches] : kernel_search.task.launches) {
        for (TuningProgress::Times* times : {&progress.fleet, &progress.models[model]}) {
          times->by_rules += launches * kernel_search.seconds();
          times->tuned += launches * kernel_search.seconds() * kernel_search.ratio;
        }
      }
    }
    return progress;
  }

  // Returns how many rounds may be under way: for each host that measures, one that is being
  // measured and one that is being compiled.
  size_t Room() {
    if (Clock::now() < next_host_count_) return room_;
    next_host_count_ = Clock::now() + kHostCountInterval;
    const Farm::Answer answer = farm_.Ask([](auto call) { call.setOverview(); });
    std::set<std::string> hosts;
    for (const auto workers : answer->getOverview().getWorkers()) {
      if (workers.getCapabilities().getMeasures().size() > 0)
        hosts.insert(AsString(workers.getCapabilities().getHost()));
    }
    return room_ = std::clamp<size_t>(2 * hosts.size(), 2, kMaxRounds);
  }

  std::vector<Departures> Propose(KernelSearch& kernel_search) const {
    std::vector<Departures> seeds;
    for (const auto seed : (*kernel_search.last)->getSeeds())
      seeds.push_back(compiler::ReadDepartures(seed));
    std::vector<Departures> lessons;
    for (const KernelSearch& other : searches_) {
      if (other.target == kernel_search.target && other.ratio < 1)
        lessons.push_back(other.departures());
    }
    return kernel_search.search.Propose((*kernel_search.last)->getHistory(), seeds, lessons,
                                        kCandidatesInRound);
  }

  bool StartRounds() {
    const size_t before = rounds_.size();
    while (rounds_.size() < Room()) {
      auto free =
          searches_ | std::views::filter([](auto& each) { return !each.busy && !each.done; });
      if (free.empty()) break;
      KernelSearch& kernel_search = *std::ranges::max_element(free, {}, &KernelSearch::claim);
      std::vector<Departures> candidates;
      if (kernel_search.last) candidates = Propose(kernel_search);
      kernel_search.done = kernel_search.last && candidates.empty();
      kernel_search.busy = !kernel_search.done;
      if (kernel_search.busy) rounds_.emplace_back(kernel_search, std::move(candidates));
    }
    return rounds_.size() > before;
  }

  uint64_t Post(const Round& round) {
    return farm_.Post(ToTuning([&](schema::TuningRequest::Builder request) {
      auto out = request.initRound();
      out.setId(round.id);
      out.setCompiler(build_.CompilerOrOwn());
      out.setPriority(static_cast<uint16_t>(build_.priority));
      out.setWorkload(*Parsed<schema::Workload>(round.kernel_search.task.workload));
      auto lists = out.initCandidates(round.candidates.size());
      for (uint32_t i = 0; const Departures& each : round.candidates)
        compiler::WriteDepartures(each, lists.init(i++, each.size()));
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
    } else if (const Error error = protocol::ReadFailure(answer->getFailure());
               error.kind() != ErrorKind::kTransient) {
      observer_.Warned(
          Cat("the kernel ", round.kernel_search.task.name, " is left out: ", error.what()));
      round.kernel_search.done = true;
    } else {
      if (!round.refused) round.refused = Clock::now();
      if (Clock::now() - *round.refused < kWorkerTimeout) return false;
      // If the target has had workers, they may come back, so wait for as long as the budget lasts.
      const bool waits = served_.contains(round.kernel_search.target);
      if (waits && !obstacle_) observer_.Warned(Cat("waiting: ", error.what()));
      obstacle_ = error;
      if (waits) return false;
      LeaveOut(round.kernel_search.target, error);
    }
    round.kernel_search.busy = false;
    return true;
  }

  void LeaveOut(const std::string& target, const Error& error) {
    if (!left_out_.insert(target).second) return;
    for (KernelSearch& kernel_search : searches_)
      kernel_search.done |= kernel_search.target == target;
    if (!std::ranges::all_of(searches_, &KernelSearch::done) || !served_.empty())
      observer_.Warned(Cat("the kernels for ", target, " are left out: ", error.what()));
  }

  void Take(const Round& round, std::string_view bytes) {
    KernelSearch& kernel_search = round.kernel_search;
    const schema::RoundResult::Reader result = *kernel_search.last.emplace(bytes);
    served_.insert(kernel_search.target);
    candidates_ += result.getMeasured();
    kernel_search.improved |= result.getKept();
    if (result.getKept()) kernel_search.timings = 0;
    kernel_search.ratio += (result.getRatio() - kernel_search.ratio) / ++kernel_search.timings;
    if (!round.candidates.empty())
      kernel_search.promise = result.getKept() ? 1 : kernel_search.promise * kFading;
    for (const auto fault : result.getFaults())
      observer_.Warned(Cat("of the kernel ", kernel_search.task.name, ", ", AsString(fault)));
  }

  size_t models_;
  const TuneOptions& options_;
  const BuildOptions& build_;
  Farm& farm_;
  TuningObserver& observer_;
  std::string id_;
  std::vector<KernelSearch> searches_;
  std::list<Round> rounds_;
  Clock::time_point started_ = Clock::now();
  double resumed_at_ = 0;
  int64_t candidates_ = 0;
  std::vector<std::pair<double, double>> points_;
  Clock::time_point next_host_count_;
  size_t room_ = 0;
  std::set<std::string> served_;    // The targets for which a round has succeeded.
  std::set<std::string> left_out_;  // The targets that were given up for lack of workers.
  std::optional<Error> obstacle_;
};

}  // namespace

TuningProgress Tune(const std::vector<TuningTask>& tasks, size_t models, const TuneOptions& options,
                    const BuildOptions& build, Farm& farm, TuningObserver& observer) {
  return Tuner(tasks, models, options, build, farm, observer).Run();
}

}  // namespace kiln::client
