#pragma once

#include <set>
#include <string>

#include "coordinator/auth/access.h"
#include "coordinator/builds/builds.h"
#include "coordinator/storage/offers.h"

namespace kiln::coordinator {

// Handles clients' requests about builds. A caller finds only its own team's builds, unless it is
// an admin who sees all teams, and uploads are looked up under the build's team. Repeating a
// request does no harm, because clients send again whatever went unanswered.
class BuildService {
 public:
  using Answer = schema::FromCoordinator::Builder;

  BuildService(artifacts::Store& store, const BucketKeeper& bucket, Uploads& uploads,
               Offers& offers, Downloads& downloads, Holds& holds, Builds& builds,
               const Pipeline& pipeline, const Scheduler& scheduler, Mailbox& mailbox)
      : store_(store),
        bucket_(bucket),
        uploads_(uploads),
        offers_(offers),
        downloads_(downloads),
        holds_(holds),
        builds_(builds),
        pipeline_(pipeline),
        scheduler_(scheduler),
        mailbox_(mailbox) {}

  // Throws UnknownBuild if the build does not exist or the caller may not see it.
  void Handle(const Caller& caller, Call& call, schema::BuildRequest::Reader request,
              Answer answer);
  // Writes the builds that the caller may see. With `for_dashboard`, it
  // includes Builds::past(), but leaves out the older ones among the builds that have ended.
  void WriteOverview(const Caller& caller, bool for_dashboard, schema::Overview::Builder out) const;
  // Answers a watch request of the dashboard, which may also be about one of Builds::past(). Throws
  // UnknownBuild if the build does not exist or the caller may not see it.
  void WriteProgress(const Caller& caller, const std::string& id,
                     schema::BuildRequest::Watch::Reader watch, schema::Progress::Builder out);
  // Notes which builds have jobs on workers.
  void Tick();

 private:
  Build& BuildNamed(const Caller& caller, const std::string& id);
  void Open(const Caller& caller, const protocol::Peer& peer, const std::string& id,
            schema::BuildSettings::Reader settings);
  Digest UploadWeightList(const Build& build, schema::WeightList::Reader list);
  void Add(Build& build, schema::BuildRequest::Add::Reader add);
  void Again(const Caller& caller, Build& build, schema::BuildRequest::Again::Reader again);
  void Watch(Build& build, schema::BuildRequest::Watch::Reader watch,
             schema::Progress::Builder out);
  void Fetch(Build& build, uint32_t index, schema::FromCoordinator::Fetched::Builder out);

  void WriteStatus(const Build& build, schema::BuildStatus::Builder out) const;
  // Returns why the build cannot make progress, or an empty string if it can.
  std::string ObstacleOf(const Build& build) const;
  // Returns why none of the jobs of a build without an obstacle runs, or an empty string.
  std::string WaitOf(const Build& build) const;

  artifacts::Store& store_;
  const BucketKeeper& bucket_;
  Uploads& uploads_;
  Offers& offers_;
  Downloads& downloads_;
  Holds& holds_;
  Builds& builds_;
  const Pipeline& pipeline_;
  const Scheduler& scheduler_;
  Mailbox& mailbox_;
  std::set<std::string> served_;  // The builds that had jobs on workers at the last tick.
};

}  // namespace kiln::coordinator
