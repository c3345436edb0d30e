#pragma once

// The bucket and the database that a farm can keep its store in.

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "artifacts/store/bucket.h"
#include "artifacts/store/ledger.h"

namespace kiln::client {

struct EngineOptions {
  std::string bucket;            // A serialised schema::RemoteCache, or empty for none.
  std::string database;          // A postgresql:// URL, or empty for none.
  std::filesystem::path secret;  // The file of the farm's secret.
};

// Returns null if the options have no bucket.
artifacts::BucketOpener BucketOpenerOf(const EngineOptions& options);

// Returns null if the options have no database. Throws an invalid-input error if they are wrong or
// the server refuses them. It is no error if the server is away.
std::unique_ptr<artifacts::Ledger> OpenLedger(const EngineOptions& options,
                                              std::chrono::milliseconds lease);

}  // namespace kiln::client
