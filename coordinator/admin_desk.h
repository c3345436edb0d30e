#pragma once

#include <filesystem>

#include "coordinator/access.h"
#include "coordinator/builds.h"
#include "coordinator/space.h"

namespace kiln {

// Answers what admins ask about the store and the keys.
struct AdminDesk {
  void Handle(const Caller& caller, const Peer& peer, schema::AdminRequest::Reader request,
              schema::FromCoordinator::Builder answer);
  // With the teams that the caller may see.
  void WriteStats(const Caller& caller, schema::StoreStats::Builder out);

  Store& store;
  TuningRecords& records;
  Space& space;
  Builds& builds;
  Access& access;
  std::filesystem::path folder;  // Of the store.
};

}  // namespace kiln
