#include "coordinator/scheduler.h"

#include <utility>

namespace kiln {

void Scheduler::Submit(Job job) {
  const Digest key = job.key;
  const auto [entry, is_new] = jobs_.try_emplace(key, std::move(job));
  if (!is_new) return;
  std::deque<Digest>& waiting = lanes_[entry->second.job.compiler].waiting;
  // A link is all that its client still waits for.
  entry->second.job.kind == schema::JobKind::LINK ? waiting.push_front(key)
                                                  : waiting.push_back(key);
}

void Scheduler::Cancel(const Digest& key) {
  if (const auto found = jobs_.find(key); found != jobs_.end() && !found->second.running)
    jobs_.erase(found);
}

void Scheduler::Heartbeat(const std::string& worker, const std::string& compiler, uint64_t lease) {
  if (departed_.contains(worker)) return;
  Worker& state = workers_.try_emplace(worker, compiler).first->second;
  state.heard = now_;
  if (state.lease) {
    if (state.lease->number == lease) state.lease->renewed = now_;
  } else if (lease == 0) {
    lanes_[state.compiler].idle.insert(worker);
  }
}

void Scheduler::Finished(const std::string& worker, uint64_t lease, Outcome outcome) {
  const auto found = workers_.find(worker);
  if (found == workers_.end()) return;
  Worker& state = found->second;
  if (state.lease && state.lease->number != lease) return;
  lanes_[state.compiler].idle.insert(worker);
  const std::optional<Lease> ended = std::exchange(state.lease, std::nullopt);
  if (!ended) return;
  if (const auto* error = std::get_if<Error>(&outcome);
      error != nullptr && error->kind() == ErrorKind::kTransient) {
    Retry(ended->key, error->what());
  } else {
    Finish(ended->key, std::move(outcome));
  }
}

void Scheduler::WorkerLost(const std::string& worker, const std::string& cause) {
  departed_[worker] = now_;
  const auto lost = workers_.extract(worker);
  if (lost.empty()) return;
  lanes_[lost.mapped().compiler].idle.erase(worker);
  if (const std::optional<Lease>& lease = lost.mapped().lease)
    Retry(lease->key, cause.empty() ? "" : "its worker was lost: " + cause);
}

void Scheduler::Tick(Time now) {
  now_ = now;
  std::erase_if(departed_, [&](const auto& entry) { return now - entry.second > limits_.silence; });
  std::vector<std::string> silent;
  for (auto& [name, worker] : workers_) {
    if (now - worker.heard > limits_.silence) {
      silent.push_back(name);
    } else if (const std::optional<Lease> lease = worker.lease) {
      const bool too_long = now - lease->started > limits_.job;
      if (!too_long && now - lease->renewed <= limits_.silence) continue;
      commands_.emplace_back(Abort{name, lease->number});
      worker.lease.reset();
      Retry(lease->key, too_long ? Cat("it ran for more than ", limits_.job.count() / 1000, " s")
                                 : "its worker never took it up");
    }
  }
  for (const std::string& name : silent) {
    WorkerLost(name, "it fell silent");
    departed_.erase(name);
  }
}

void Scheduler::Retry(const Digest& key, const std::string& cause) {
  Entry& entry = jobs_.at(key);
  if (!cause.empty() && ++entry.failures >= limits_.tries) {
    return Finish(key, Error(ErrorKind::kInternal, Cat("a job failed ", entry.failures,
                                                       " times; the last time, ", cause)));
  }
  entry.running = false;
  lanes_[entry.job.compiler].waiting.push_front(key);
}

void Scheduler::Finish(const Digest& key, Outcome outcome) {
  commands_.emplace_back(Done{key, std::move(outcome)});
  jobs_.erase(key);
}

void Scheduler::Dispatch(Lane& lane) {
  for (; !lane.waiting.empty() && !lane.idle.empty(); lane.waiting.pop_front()) {
    const auto found = jobs_.find(lane.waiting.front());
    if (found == jobs_.end() || std::exchange(found->second.running, true)) continue;
    const Job& job = found->second.job;
    const std::string worker = lane.idle.extract(lane.idle.begin()).value();
    workers_.at(worker).lease = {next_lease_, job.key, now_, now_};
    commands_.emplace_back(Assign{worker, next_lease_++, job.kind, job.input});
  }
}

std::vector<Scheduler::Command> Scheduler::TakeCommands() {
  for (auto& [compiler, lane] : lanes_) Dispatch(lane);
  return std::exchange(commands_, {});
}

std::vector<std::string> Scheduler::BusyWorkers() const {
  std::vector<std::string> names;
  for (const auto& [name, worker] : workers_) {
    if (worker.lease) names.push_back(name);
  }
  return names;
}

}  // namespace kiln
