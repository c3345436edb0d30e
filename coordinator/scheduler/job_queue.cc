#include "coordinator/scheduler/job_queue.h"

namespace kiln::coordinator {
namespace {

constexpr int kBitsPerPriority = 4;

}  // namespace

JobQueue::Rank JobQueue::RankOf(const Job& job, uint64_t serial) {
  return {-static_cast<int>(job.kind), ~job.cost, serial};
}

void JobQueue::Add(const Job& job, uint64_t serial, const Share& share) {
  flows_[share].waiting[job.requirements].emplace(RankOf(job, serial), job.key);
}

void JobQueue::Remove(const Job& job, uint64_t serial, const Share& share) {
  auto& waiting = flows_.at(share).waiting;
  const auto lane = waiting.find(job.requirements);
  lane->second.erase(RankOf(job, serial));
  if (lane->second.empty()) waiting.erase(lane);
  DropIfUnused(share);
}

std::optional<JobQueue::Choice> JobQueue::Next(
    const std::function<bool(const Requirements&)>& can_take) const {
  std::optional<Choice> choice;
  std::tuple<uint64_t, uint64_t, Rank> best;
  for (const auto& [share, flow] : flows_) {
    const int steps_down =
        static_cast<int>(schema::Priority::HIGH) - static_cast<int>(share.priority);
    const uint64_t load = (flow.running + 1) << (kBitsPerPriority * steps_down);
    for (const auto& [requirements, jobs] : flow.waiting) {
      const std::tuple order(load, flow.last_turn, jobs.begin()->first);
      if ((choice && best <= order) || !can_take(requirements)) continue;
      best = order;
      choice = {jobs.begin()->second, share};
    }
  }
  return choice;
}

std::optional<Digest> JobQueue::NextLike(const Job& job, const Share& share) const {
  const auto& waiting = flows_.at(share).waiting;
  const auto lane = waiting.find(job.requirements);
  return lane == waiting.end() ? std::nullopt : std::optional(lane->second.begin()->second);
}

void JobQueue::NoteStarted(const Share& share) {
  Flow& flow = flows_[share];
  ++flow.running;
  flow.last_turn = ++turns_;
}

void JobQueue::NoteEnded(const Share& share) {
  --flows_.at(share).running;
  DropIfUnused(share);
}

void JobQueue::DropIfUnused(const Share& share) {
  const auto flow = flows_.find(share);
  if (flow->second.waiting.empty() && flow->second.running == 0) flows_.erase(flow);
}

size_t JobQueue::waiting() const {
  size_t count = 0;
  for (const auto& [share, flow] : flows_) {
    for (const auto& [requirements, jobs] : flow.waiting) count += jobs.size();
  }
  return count;
}

size_t JobQueue::running() const {
  size_t count = 0;
  for (const auto& [share, flow] : flows_) count += flow.running;
  return count;
}

}  // namespace kiln::coordinator
