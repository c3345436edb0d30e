#pragma once

#include <string>

#include "coordinator/access.h"
#include "coordinator/builds.h"
#include "coordinator/space.h"

namespace kiln {

// Answers what clients ask about builds. A caller finds only its own team's, and uploads are looked
// up under the build's team. Asking twice does no harm, because clients repeat what went
// unanswered.
class BuildDesk {
 public:
  using Answer = schema::FromCoordinator::Builder;

  BuildDesk(Store& store, Space& space, Builds& builds, const Pipeline& pipeline,
            const Scheduler& scheduler)
      : store_(store), space_(space), builds_(builds), pipeline_(pipeline), scheduler_(scheduler) {}

  void Handle(const Caller& caller, const std::string& peer, schema::BuildRequest::Reader request,
              Answer answer);
  void WriteOverview(const Caller& caller, schema::Overview::Builder out) const;

 private:
  Build& BuildNamed(const Caller& caller, const std::string& id);
  void Open(const Caller& caller, const std::string& peer, const std::string& id,
            schema::BuildSettings::Reader settings);
  void Missing(Build& build, capnp::List<capnp::Data>::Reader digests, Answer answer);
  Digest Upload(Build& build, std::string_view bytes, std::vector<Digest> references = {});
  Digest UploadWeightList(Build& build, schema::WeightList::Reader list);
  void Add(Build& build, schema::BuildRequest::Add::Reader add);
  void Again(const Caller& caller, Build& build, schema::BuildRequest::Again::Reader again);
  void Watch(Build& build, schema::BuildRequest::Watch::Reader watch,
             schema::Progress::Builder out);
  void Fetch(Build& build, uint32_t index, schema::FromCoordinator::Fetched::Builder out);
  std::string Download(const Digest& key);
  void WriteStatus(const Build& build, schema::BuildStatus::Builder out) const;
  std::string ObstacleOf(const Build& build) const;

  Store& store_;
  Space& space_;
  Builds& builds_;
  const Pipeline& pipeline_;
  const Scheduler& scheduler_;
};

}  // namespace kiln
