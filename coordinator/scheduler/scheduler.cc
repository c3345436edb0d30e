#include "coordinator/scheduler/scheduler.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace kiln::coordinator {

void Scheduler::Want(const Job& job, const Share& share) {
  Entry& entry = jobs_.try_emplace(job.key, job, next_serial_++).first->second;
  if (++entry.wants[share] == 1 && !entry.running && entry.failures.empty())
    queue_.Add(entry.job, entry.serial, share);
}

void Scheduler::Withdraw(const Digest& key, const Share& share) {
  const auto found = jobs_.find(key);
  if (found == jobs_.end()) return;
  Entry& entry = found->second;
  const auto wants = entry.wants.find(share);
  if (wants == entry.wants.end() || --wants->second > 0) return;
  entry.wants.erase(wants);
  if (entry.running) return;
  if (entry.failures.empty()) queue_.Remove(entry.job, entry.serial, share);
  if (!entry.wants.empty()) return;
  retries_.erase(entry.serial);
  jobs_.erase(found);
}

void Scheduler::Enqueue(const Entry& entry) {
  if (entry.failures.empty()) {
    for (const auto& [share, count] : entry.wants) queue_.Add(entry.job, entry.serial, share);
  } else {
    retries_.emplace(entry.serial, entry.job.key);
    retries_may_start_ = true;
  }
}

void Scheduler::Dequeue(const Entry& entry) {
  if (retries_.erase(entry.serial) > 0) return;
  for (const auto& [share, count] : entry.wants) queue_.Remove(entry.job, entry.serial, share);
}

// Moves the idle workers to their groups, after a quarantine has begun or ended.
void Scheduler::Regroup() {
  ++pools_changed_;
  for (const auto& [key, group] : std::exchange(idle_, {})) {
    for (const std::string& name : group.names) SetIdle(name, workers_.at(name), true);
  }
}

void Scheduler::SetIdle(const std::string& name, const Worker& worker, bool idle) {
  if (const auto host = reserved_.find(worker.info.host); host != reserved_.end()) {
    if (std::exchange(idle, false)) {
      host->second.parked.insert(name);
    } else {
      host->second.parked.erase(name);
    }
  }
  if (idle) {
    IdleGroup& group = idle_.try_emplace(GroupOf(worker), worker.pool).first->second;
    retries_may_start_ |= group.names.insert(name).second;
  } else if (const auto group = idle_.find(GroupOf(worker)); group != idle_.end()) {
    group->second.names.erase(name);
    if (group->second.names.empty()) idle_.erase(group);
  }
}

void Scheduler::Heartbeat(const std::string& worker, const WorkerInfo& info, uint64_t lease) {
  if (dead_.contains(worker)) return;
  const auto [entry, is_new] = workers_.try_emplace(worker, info);
  Worker& state = entry->second;
  if (is_new) {
    state.label = Cat(info.host, " #", ++workers_seen_);
    state.pool = pools_.Join(info.host, info.pool, info.capabilities);
    ++pools_changed_;
  }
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

void Scheduler::Finished(const std::string& worker, uint64_t lease, protocol::Outcome outcome,
                         BatchEnd batch) {
  const auto found = workers_.find(worker);
  if (found == workers_.end()) return;
  Worker& state = found->second;
  if (state.lease && state.lease->number != lease) return;
  state.heard = now_;
  if (state.lease) EndLease(state, std::move(outcome), true, &batch);
  SetIdle(worker, state, true);
}

void Scheduler::WorkerLost(const std::string& worker, const std::string& cause) {
  auto lost = workers_.extract(worker);
  if (lost.empty()) return;
  SetIdle(worker, lost.mapped(), false);
  pools_.Leave(*lost.mapped().pool);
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
  if (pools_.Tick(now)) Regroup();
  ++pools_changed_;
  retries_may_start_ = true;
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

// Notes a failed try, and returns whether it was the job's last. It then sets the job's outcome.
// An internal error is nearly always the job's own, so only one other pool gets a try at it.
bool Scheduler::FailsForGood(Entry& entry, const Worker& worker, FailedTry failure,
                             protocol::Outcome& outcome) {
  const Error error = std::get<Error>(outcome);
  Pools::NoteFailure(entry.failures.emplace_back(std::move(failure)));
  ++pools_changed_;
  const bool has_other = pools_.HasSound(entry.job.requirements, worker.pool.get());
  if (has_other && !worker.pool->quarantine.empty()) return false;
  const bool is_spent = ++entry.tries_used >= limits_.tries;
  if (error.kind() == ErrorKind::kInternal) return is_spent || !has_other || entry.tries_used > 1;
  if (!is_spent) return false;
  outcome = Error(ErrorKind::kInternal,
                  Cat("a job failed ", entry.tries_used, entry.tries_used == 1 ? " time" : " times",
                      "; the last time, ", error.what()));
  return true;
}

// Ends one job's try. An error uses up one of its tries only if `counts` is set.
Scheduler::Tried& Scheduler::EndTry(const Worker& worker, uint64_t lease, const Digest& key,
                                    protocol::Outcome outcome, bool counts, bool from_worker) {
  const auto found = jobs_.find(key);
  Entry& entry = found->second;
  const auto* error = std::get_if<Error>(&outcome);
  bool last = error == nullptr || error->is_refusal();
  if (error == nullptr && pools_.NoteSuccess(*worker.pool, entry.failures)) Regroup();
  if (!last && counts) {
    // The message of a worker's own error may name a model.
    FailedTry failure{worker.pool, lease, next_lease_,
                      from_worker ? "its worker reported an error" : error->what()};
    last = FailsForGood(entry, worker, std::move(failure), outcome);
  }
  tried_.push_back(
      {key, entry.job.kind, std::move(outcome), last, worker.label, worker.info.supplier});
  last ? static_cast<void>(jobs_.erase(found)) : TakeBack(key);
  return tried_.back();
}

// Puts a running job back among the waiting ones, or drops it if nobody wants it any more.
void Scheduler::TakeBack(const Digest& key) {
  Entry& entry = jobs_.at(key);
  entry.running = false;
  entry.wants.empty() ? static_cast<void>(jobs_.erase(key)) : Enqueue(entry);
}

// `reported` is null unless the outcome is the worker's own.
void Scheduler::EndLease(Worker& worker, protocol::Outcome outcome, bool counts,
                         BatchEnd* reported) {
  const Lease lease = *std::exchange(worker.lease, std::nullopt);
  queue_.NoteEnded(lease.share);
  batched_ -= lease.more.size();
  Entry& first = jobs_.at(lease.key);
  Vacate(worker, first.job.kind);
  if (first.job.kind == schema::JobKind::COMPILE) {
    worker.appetite = reported != nullptr ? reported->appetite : 1;
    worker.appetite_cost = first.job.cost;
  }
  if (reported == nullptr && !lease.more.empty()) {
    first.runs_alone = true;
    for (const Digest& key : lease.more) jobs_.at(key).runs_alone = true;
    counts = false;
  }
  const auto end = [&](size_t i, const Digest& key, protocol::Outcome& each) {
    Tried& tried = EndTry(worker, lease.number, key, std::move(each),
                          counts && !lease.waits_for_host, reported != nullptr);
    if (lease.more.empty() || reported == nullptr || i >= reported->ends.size()) return;
    tried.began = i == 0 ? tried.began : reported->ends[i - 1];
    tried.ended = reported->ends[i];
  };
  end(0, lease.key, outcome);
  for (size_t i = 0; i < lease.more.size(); ++i) {
    const bool is_done = reported != nullptr && i < reported->more.size();
    is_done ? end(i + 1, lease.more[i], reported->more[i]) : TakeBack(lease.more[i]);
  }
}

// Adds the jobs that follow `first` to the worker's lease, but no more than its part of those that
// wait, so that no other worker runs out of work for it.
void Scheduler::FillBatch(Worker& worker, const Entry& first) {
  const auto fits = [&](const Entry& entry) {
    return entry.job.kind == schema::JobKind::COMPILE && entry.job.cost <= worker.appetite_cost &&
           !entry.runs_alone && entry.failures.empty();
  };
  if (!fits(first)) return;
  Lease& lease = *worker.lease;
  const size_t size = std::min<size_t>(worker.appetite, waiting() / workers_.size());
  while (lease.more.size() + 1 < size) {
    const std::optional<Digest> key = queue_.NextLike(first.job, lease.share);
    Entry* entry = key ? &jobs_.at(*key) : nullptr;
    if (entry == nullptr || !fits(*entry)) return;
    entry->running = true;
    Dequeue(*entry);
    lease.more.push_back(*key);
    ++batched_;
  }
}

// Leases the chosen job to a worker, and returns the command that assigns it. Returns nothing for a
// measurement, which reserves the host instead; NextCommand assigns it once the host is quiet.
std::optional<Scheduler::Assign> Scheduler::Give(const std::string& name,
                                                 const JobQueue::Choice& choice) {
  Entry& entry = jobs_.at(choice.key);
  entry.running = true;
  queue_.NoteStarted(choice.share);
  Dequeue(entry);
  Worker& worker = workers_.at(name);
  worker.lease = {next_lease_++, choice.key, choice.share, now_, now_};
  SetIdle(name, worker, false);
  FillBatch(worker, entry);
  if (entry.job.kind != schema::JobKind::MEASURE)
    return Assign{name, worker.lease->number, choice.key, entry.job.kind, worker.lease->more};
  worker.lease->waits_for_host = true;
  Reservation& host = reserved_[worker.info.host] = {name};
  for (const auto& [other_name, other] : workers_) {
    if (&other == &worker || other.info.host != worker.info.host) continue;
    host.others_busy += other.lease ? 1 : 0;
    const auto group = idle_.find(GroupOf(other));
    if (group != idle_.end() && group->second.names.contains(other_name))
      SetIdle(other_name, other, true);
  }
  return std::nullopt;
}

std::optional<JobQueue::Choice> Scheduler::NextFor(const GroupKey& key,
                                                   const IdleGroup& group) const {
  return queue_.Next([&](const Requirements& requirements) {
    return group.example->capabilities.Meet(requirements) &&
           (!key.first || !pools_.HasSound(requirements));
  });
}

// Returns a job that has failed before, and an idle worker of a pool that is likeliest to do it.
std::optional<std::pair<std::string, JobQueue::Choice>> Scheduler::NextRetry() {
  if (!retries_may_start_ || idle_.empty()) return std::nullopt;
  for (const auto& [serial, key] : retries_) {
    Entry& entry = jobs_.at(key);
    for (const auto& [kind, group] : idle_) {
      if (!group.example->capabilities.Meet(entry.job.requirements)) continue;
      if (std::exchange(entry.least_doubt_as_of, pools_changed_) != pools_changed_)
        entry.least_doubt = pools_.LeastDoubt(entry.job.requirements, entry.failures);
      for (const std::string& name : group.names) {
        if (Pools::DoubtOf(*workers_.at(name).pool, entry.failures) <= entry.least_doubt)
          return {{name, {key, entry.wants.begin()->first}}};
      }
    }
  }
  retries_may_start_ = false;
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
  if (const auto retry = NextRetry()) {
    const std::optional<Assign> assign = Give(retry->first, retry->second);
    return assign ? *assign : NextCommand();
  }
  for (const auto& [key, group] : idle_) {
    const std::optional<JobQueue::Choice> choice = NextFor(key, group);
    if (!choice) continue;
    const std::optional<Assign> assign = Give(std::string(*group.names.begin()), *choice);
    return assign ? *assign : NextCommand();
  }
  return std::nullopt;
}

bool Scheduler::HasWorkerFor(const Requirements& requirements) const {
  return std::ranges::any_of(pools_.all(), [&](const std::shared_ptr<Pool>& pool) {
    return pool->workers > 0 && pool->capabilities.Meet(requirements);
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
    for (const Digest& key : worker.lease->more) {
      if (!jobs_.contains(key) || !leased.insert(key).second) return "a batch has a wrong job";
    }
    if (const auto host = reserved_.find(worker.info.host);
        host != reserved_.end() && host->second.worker != name &&
        !workers_.at(host->second.worker).lease->waits_for_host)
      return name + " works beside a measurement";
  }
  size_t queued = 0;
  for (const auto& [key, entry] : jobs_) {
    if (entry.running != leased.contains(key)) return "a running job has no lease";
    if (!entry.running && entry.wants.empty()) return "a job waits for nobody";
    if (entry.tries_used >= limits_.tries) return "a job has outlived its tries";
    if (retries_.contains(entry.serial) != (!entry.running && !entry.failures.empty()))
      return "a job that has failed is in the wrong place";
    if (!entry.running && entry.failures.empty()) queued += entry.wants.size();
  }
  if (queued != queue_.waiting() || leased.size() != running()) return "the queue has lost count";
  for (const auto& [key, group] : idle_) {
    if (group.names.empty()) return "a group of idle workers is empty";
    if (NextFor(key, group)) return "a worker idles beside a job that it can do";
    for (const std::string& name : group.names) {
      if (!workers_.contains(name) || workers_.at(name).lease || GroupOf(workers_.at(name)) != key)
        return name + " is wrongly idle";
    }
  }
  return "";
}

}  // namespace kiln::coordinator
