#pragma once

#include <string>

#include "coordinator/access.h"
#include "coordinator/builds.h"
#include "coordinator/uploads.h"

namespace kiln {

// Answers what clients ask about builds. A caller finds only its own team's, and uploads are looked
// up under the build's team. Asking twice does no harm, because clients repeat what went
// unanswered.
class BuildDesk {
 public:
  using Answer = schema::FromCoordinator::Builder;

  BuildDesk(Store& store, Space& space, Builds& builds, const Pipeline& pipeline,
            const Scheduler& scheduler, Mailbox& mailbox)
      : store_(store),
        space_(space),
        builds_(builds),
        pipeline_(pipeline),
        scheduler_(scheduler),
        mailbox_(mailbox) {}

  void Handle(const Caller& caller, const Peer& peer, schema::BuildRequest::Reader request,
              Answer answer);
  // The dashboard gets the past builds too, but only the latest of those that have ended.
  void WriteOverview(const Caller& caller, bool for_dashboard, schema::Overview::Builder out) const;
  // For the dashboard. Throws UnknownBuild.
  void WriteProgress(const Caller& caller, const std::string& id,
                     schema::BuildRequest::Watch::Reader watch, schema::Progress::Builder out);

 private:
  Build& BuildNamed(const Caller& caller, const std::string& id);
  void Open(const Caller& caller, const Peer& peer, const std::string& id,
            schema::BuildSettings::Reader settings);
  Uploads UploadsOf(const Build& build) const { return {store_, space_, build.share.team}; }
  Digest Upload(Build& build, std::string_view bytes, std::vector<Digest> references = {});
  Digest UploadWeightList(Build& build, schema::WeightList::Reader list);
  void Add(Build& build, schema::BuildRequest::Add::Reader add);
  void Again(const Caller& caller, Build& build, schema::BuildRequest::Again::Reader again);
  void Watch(Build& build, schema::BuildRequest::Watch::Reader watch,
             schema::Progress::Builder out);
  void Fetch(Build& build, uint32_t index, schema::FromCoordinator::Fetched::Builder out);

  void WriteStatus(const Build& build, schema::BuildStatus::Builder out) const;
  std::string ObstacleOf(const Build& build) const;

  Store& store_;
  Space& space_;
  Builds& builds_;
  const Pipeline& pipeline_;
  const Scheduler& scheduler_;
  Mailbox& mailbox_;
};

}  // namespace kiln
