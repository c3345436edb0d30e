#pragma once

#include "coordinator/auth/access.h"
#include "coordinator/builds/builds.h"
#include "coordinator/storage/call.h"
#include "coordinator/storage/quotas.h"
#include "coordinator/storage/store_health.h"

namespace kiln::coordinator {

// Handles the requests that need the admin role: maintaining the store, exporting and importing
// entries, and managing access keys. It owns nothing that it refers to.
struct AdminService {
  void Handle(const Caller& caller, Call& call, schema::AdminRequest::Reader request,
              schema::FromCoordinator::Builder answer);
  // Writes the store's total usage, with a row for each team that the caller may see: every team
  // for an admin, and otherwise only the caller's own.
  void WriteStats(const Caller& caller, schema::StoreStats::Builder out);
  // Writes what is wrong with the store. Only an admin sees the faults, and other teams' losses.
  void WriteTroubles(const Caller& caller, const std::string& trouble,
                     schema::Overview::Builder out);

  artifacts::Store& store;
  TuningRecords& records;
  Quotas& quotas;
  Builds& builds;
  Access& access;
  StoreHealth& health;
  Background& background;
};

}  // namespace kiln::coordinator
