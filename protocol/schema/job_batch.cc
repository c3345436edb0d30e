#include "protocol/schema/job_batch.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "base/message.h"
#include "protocol/schema/outgoing.h"
#include "protocol/schema/wire.h"

namespace kiln::protocol {
namespace {

// A batch should take about this long, and no job of it starts after twice that.
constexpr std::chrono::milliseconds kBatchTime(20);

size_t SizeOfOutcome(const Outcome& outcome) {
  const auto* bytes = std::get_if<std::string>(&outcome);
  return bytes == nullptr ? 0 : bytes->size();
}

}  // namespace

std::string DoJobs(schema::FromCoordinator::Job::Reader job,
                   const std::function<Outcome(std::string_view input)>& work) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  std::vector<std::pair<Outcome, Clock::duration>> ended;
  size_t bytes = 0;
  for (uint32_t i = 0; i <= job.getMore().size(); ++i) {
    Outcome outcome = work(AsView(i == 0 ? job.getInput() : job.getMore()[i - 1]));
    if (SizeOfOutcome(outcome) > kMaxPayloadBytes)
      outcome = Unsupported("the result is past the limit of ", kMaxPayloadBytes >> 20, " MiB");
    bytes += SizeOfOutcome(outcome);
    if (bytes > kMaxPayloadBytes) break;
    if (ended.emplace_back(std::move(outcome), Clock::now() - start).second > 2 * kBatchTime) break;
  }
  Outgoing<schema::ToCoordinator> message;
  auto finished = message->initFinished();
  finished.setLease(job.getLease());
  WriteOutcome(ended[0].first, finished.initOutcome());
  auto more = finished.initMore(ended.size() - 1);
  auto ends = finished.initEnds(ended.size());
  for (uint32_t i = 0; i < ends.size(); ++i) {
    if (i > 0) WriteOutcome(ended[i].first, more[i - 1]);
    ends.set(i, std::chrono::ceil<WallTime>(ended[i].second).count());
  }
  finished.setAppetite(std::min<int64_t>(
      kMaxJobsPerBatch, kBatchTime * ended.size() / (ended.back().second + Clock::duration(1))));
  return message.Bytes();
}

}  // namespace kiln::protocol
