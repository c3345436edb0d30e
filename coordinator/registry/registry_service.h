#pragma once

#include <map>

#include "coordinator/registry/tags.h"
#include "coordinator/storage/uploads.h"

namespace kiln::coordinator {

// Handles clients' requests about published bundles, their tags, and the cached reference outputs
// of checks. A caller finds only what belongs to its own team.
class RegistryService {
 public:
  RegistryService(artifacts::Store& store, Quotas& quotas, std::function<WallTime()> clock)
      : store_(store), quotas_(quotas), clock_(std::move(clock)) {}

  void Handle(const Caller& caller, schema::RegistryRequest::Reader request,
              schema::FromCoordinator::Builder answer);
  // Ends the temporary hold on an upload, because something else keeps it from now on.
  void Release(const Digest& key) { held_.erase(key); }

  // Adds the keys that garbage collection must keep: the tagged bundles, and the uploads that are
  // still held.
  void AddRoots(std::vector<Digest>& roots);

 private:
  void Hold(const Digest& key);
  void Add(const Uploads& uploads, schema::Published::Reader bundle);
  Parsed<schema::Published> Describe(const std::string& team, capnp::Data::Reader digest);
  void Point(const Caller& caller, schema::RegistryRequest::Reader request);
  void Remember(const std::string& team, schema::RegistryRequest::Remember::Reader request);

  artifacts::Store& store_;
  Quotas& quotas_;
  std::function<WallTime()> clock_;
  // Recent uploads that no tag refers to yet, each with the time until which it is safe from
  // garbage collection.
  std::map<Digest, WallTime> held_;
  WallTime next_expiry_{};
};

}  // namespace kiln::coordinator
