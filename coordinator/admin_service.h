#pragma once

#include <filesystem>

#include "coordinator/auth/access.h"
#include "coordinator/builds/builds.h"
#include "coordinator/storage/quotas.h"

namespace kiln::coordinator {

// Handles the requests that need the admin role: maintaining the store, exporting and importing
// entries, and managing access keys. It owns nothing that it refers to.
struct AdminService {
  void Handle(const Caller& caller, const protocol::Peer& peer,
              schema::AdminRequest::Reader request, schema::FromCoordinator::Builder answer);
  // Writes the store's total usage, with a row for each team that the caller may see: every team
  // for an admin, and otherwise only the caller's own.
  void WriteStats(const Caller& caller, schema::StoreStats::Builder out);

  artifacts::Store& store;
  TuningRecords& records;
  Quotas& quotas;
  Builds& builds;
  Access& access;
  std::filesystem::path folder;  // The store's folder, in which snapshots are made.
};

}  // namespace kiln::coordinator
