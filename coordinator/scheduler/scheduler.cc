#include "coordinator/scheduler/scheduler.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace kiln::coordinator {

void Scheduler::Want(const Job& job, const Share& share) {
  Entry& entry = jobs_.try_emplace(job.key, job, next_serial_++).first->second;
  if (++entry.wants[share] == 1 && !entry.running) queue_.Add(entry.job, entry.serial, share);
}

void Scheduler::Withdraw(const Digest& key, const Share& share) {
  const auto found = jobs_.find(key);
  if (found == jobs_.end()) return;
  Entry& entry = found->second;
  const auto wants = entry.wants.find(share);
  if (wants == entry.wants.end() || --wants->second > 0) return;
  entry.wants.erase(wants);
  if (entry.running) return;
  queue_.Remove(entry.job, entry.serial, share);
  if (entry.wants.empty()) jobs_.erase(found);
}

void Scheduler::SetIdle(const std::string& name, const Worker& worker, bool idle) {
  if (const auto host = reserved_.find(worker.info.host); host != reserved_.end()) {
    if (std::exchange(idle, false)) {
      host->second.parked.insert(name);
    } else {
      host->second.parked.erase(name);
    }
  }
  const auto group = idle_.try_emplace(worker.info.capabilities).first;
  if (idle) {
    group->second.insert(name);
  } else if (group->second.erase(name); group->second.empty()) {
    idle_.erase(group);
  }
}

void Scheduler::Heartbeat(const std::string& worker, const WorkerInfo& info, uint64_t lease) {
  if (dead_.contains(worker)) return;
  const auto [entry, is_new] = workers_.try_emplace(worker, info);
  Worker& state = entry->second;
  if (is_new) state.label = Cat(info.host, " #", ++workers_seen_);
  state.heard = now_;
  if (!state.lease) {
    SetIdle(worker, state, lease == 0);
  } else if (state.lease->number == lease) {
    state.lease->renewed = now_;
  }
}

void Scheduler::Transferring(const std::string& worker) {
  const auto found = workers_.find(worker);
  if (found == workers_.end()) return;
  found->second.heard = now_;
  if (found->second.lease) found->second.lease->renewed = now_;
}

void Scheduler::Finished(const std::string& worker, uint64_t lease, protocol::Outcome outcome) {
  const auto found = workers_.find(worker);
  if (found == workers_.end()) return;
  Worker& state = found->second;
  if (state.lease && state.lease->number != lease) return;
  state.heard = now_;
  if (state.lease) EndLease(state, std::move(outcome));
  SetIdle(worker, state, true);
}

void Scheduler::WorkerLost(const std::string& worker, const std::string& cause) {
  auto lost = workers_.extract(worker);
  if (lost.empty()) return;
  SetIdle(worker, lost.mapped(), false);
  if (!lost.mapped().lease) return;
  EndLease(lost.mapped(),
           cause.empty() ? Transient("its worker left") : Transient("its worker was lost: ", cause),
           !cause.empty());
}

void Scheduler::WorkerDied(const std::string& worker, const std::string& cause) {
  dead_[worker] = now_;
  WorkerLost(worker, cause);
}

void Scheduler::Tick(Time now) {
  now_ = now;
  std::erase_if(dead_, [&](const auto& entry) { return now - entry.second > limits_.silence; });
  std::vector<std::string> silent;
  for (auto& [name, worker] : workers_) {
    if (now - worker.heard > limits_.silence) {
      silent.push_back(name);
    } else if (!worker.lease) {
      // When a host dies, a job must not spend its other tries on that host's idle workers.
      if (now - worker.heard > limits_.silence / 2) SetIdle(name, worker, false);
    } else if (worker.lease->waits_for_host) {
      worker.lease->started = worker.lease->renewed = now;
    } else if (now - worker.lease->started > limits_.job + limits_.silence) {
      EndLease(worker, Transient("it ran for more than ", limits_.job.count() / 1000, " s"));
    } else if (now - worker.lease->renewed > limits_.silence) {
      EndLease(worker, Transient("it, or its result, was lost on the way"));
    }
  }
  for (const std::string& name : silent) WorkerLost(name, "it fell silent");
}

// Updates the reservation of the worker's host, if there is one, after a job of this kind has ended
// there.
void Scheduler::Vacate(const Worker& worker, schema::JobKind kind) {
  const auto host = reserved_.find(worker.info.host);
  if (host == reserved_.end()) return;
  if (kind != schema::JobKind::MEASURE) {
    --host->second.others_busy;
    return;
  }
  const auto ended = reserved_.extract(host);
  for (const std::string& name : ended.mapped().parked) SetIdle(name, workers_.at(name), true);
}

// Ends the worker's try. A transient error uses up one of the job's tries only if `counts` is set.
void Scheduler::EndLease(Worker& worker, protocol::Outcome outcome, bool counts) {
  const Lease lease = *std::exchange(worker.lease, std::nullopt);
  queue_.NoteEnded(lease.share);
  const auto found = jobs_.find(lease.key);
  Entry& entry = found->second;
  Vacate(worker, entry.job.kind);
  counts &= !lease.waits_for_host;
  const auto* error = std::get_if<Error>(&outcome);
  bool last = error == nullptr || error->kind() != ErrorKind::kTransient;
  if (!last && counts && ++entry.failures >= limits_.tries) {
    last = true;
    outcome = Error(ErrorKind::kInternal,
                    Cat("a job failed ", entry.failures, entry.failures == 1 ? " time" : " times",
                        "; the last time, ", error->what()));
  }
  tried_.push_back(
      {lease.key, entry.job.kind, std::move(outcome), last, worker.label, worker.info.supplier});
  entry.running = false;
  if (last || entry.wants.empty()) {
    jobs_.erase(found);
    return;
  }
  for (const auto& [share, count] : entry.wants) queue_.Add(entry.job, entry.serial, share);
}

// Leases the chosen job to a worker, and returns the command that assigns it. Returns nothing for a
// measurement, which reserves the host instead; NextCommand assigns it once the host is quiet.
std::optional<Scheduler::Assign> Scheduler::Give(const std::string& name,
                                                 const JobQueue::Choice& choice) {
  Entry& entry = jobs_.at(choice.key);
  entry.running = true;
  queue_.NoteStarted(choice.share);
  for (const auto& [share, count] : entry.wants) queue_.Remove(entry.job, entry.serial, share);
  Worker& worker = workers_.at(name);
  worker.lease = {next_lease_++, choice.key, choice.share, now_, now_};
  SetIdle(name, worker, false);
  if (entry.job.kind != schema::JobKind::MEASURE)
    return Assign{name, worker.lease->number, choice.key, entry.job.kind};
  worker.lease->waits_for_host = true;
  Reservation& host = reserved_[worker.info.host] = {name};
  for (const auto& [other_name, other] : workers_) {
    if (&other == &worker || other.info.host != worker.info.host) continue;
    host.others_busy += other.lease ? 1 : 0;
    const auto group = idle_.find(other.info.capabilities);
    if (group != idle_.end() && group->second.contains(other_name))
      SetIdle(other_name, other, true);
  }
  return std::nullopt;
}

std::optional<Scheduler::Command> Scheduler::NextCommand() {
  if (!tried_.empty()) {
    Tried tried = std::move(tried_.front());
    tried_.pop_front();
    return tried;
  }
  for (const auto& [name, host] : reserved_) {
    Worker& worker = workers_.at(host.worker);
    Lease& lease = *worker.lease;
    if (lease.waits_for_host && jobs_.at(lease.key).wants.empty()) {
      const std::string freed = host.worker;
      EndLease(worker, Transient("it was withdrawn"));
      SetIdle(freed, worker, true);
      return NextCommand();
    }
    if (host.others_busy == 0 && std::exchange(lease.waits_for_host, false))
      return Assign{host.worker, lease.number, lease.key, schema::JobKind::MEASURE};
  }
  for (const auto& [capabilities, names] : idle_) {
    const std::optional<JobQueue::Choice> choice = queue_.Next(capabilities);
    if (!choice) continue;
    const std::optional<Assign> assign = Give(std::string(*names.begin()), *choice);
    return assign ? *assign : NextCommand();
  }
  return std::nullopt;
}

bool Scheduler::HasWorkerFor(const Requirements& requirements) const {
  return std::ranges::any_of(workers_, [&](const auto& worker) {
    return worker.second.info.capabilities.Meet(requirements);
  });
}

std::string Scheduler::BrokenInvariant() const {
  std::set<Digest> leased;
  for (const auto& [name, worker] : workers_) {
    if (!worker.lease) continue;
    const auto job = jobs_.find(worker.lease->key);
    if (job == jobs_.end() || !job->second.running)
      return name + " holds a job that is not running";
    if (!worker.info.capabilities.Meet(job->second.job.requirements))
      return name + " holds a job that it cannot do";
    if (!leased.insert(job->first).second) return "a job has two leases";
    if (const auto host = reserved_.find(worker.info.host);
        host != reserved_.end() && host->second.worker != name &&
        !workers_.at(host->second.worker).lease->waits_for_host)
      return name + " works beside a measurement";
  }
  size_t queued = 0;
  for (const auto& [key, entry] : jobs_) {
    if (entry.running != leased.contains(key)) return "a running job has no lease";
    if (!entry.running && entry.wants.empty()) return "a job waits for nobody";
    if (entry.failures >= limits_.tries) return "a job has outlived its tries";
    if (!entry.running) queued += entry.wants.size();
  }
  if (queued != queue_.waiting() || leased.size() != queue_.running())
    return "the queue has lost count";
  for (const auto& [capabilities, names] : idle_) {
    if (names.empty()) return "a group of idle workers is empty";
    if (queue_.Next(capabilities)) return "a worker idles beside a job that it can do";
    for (const std::string& name : names) {
      if (!workers_.contains(name) || workers_.at(name).lease) return name + " is wrongly idle";
    }
  }
  return "";
}

}  // namespace kiln::coordinator
