#pragma once

#include <map>

#include "coordinator/tags.h"
#include "coordinator/uploads.h"

namespace kiln {

// Answers what clients ask about published bundles, and about the reference outputs of checks. A
// caller finds only its own team's.
class RegistryDesk {
 public:
  RegistryDesk(Store& store, Space& space, std::function<WallTime()> clock)
      : store_(store), space_(space), clock_(std::move(clock)) {}

  void Handle(const Caller& caller, schema::RegistryRequest::Reader request,
              schema::FromCoordinator::Builder answer);
  // Something else keeps this chunk from now on.
  void Release(const Digest& key) { held_.erase(key); }

  void AddRoots(std::vector<Digest>& roots);

 private:
  void Hold(const Digest& key);
  void Add(const Uploads& uploads, schema::Published::Reader bundle);
  Parsed<schema::Published> Describe(const std::string& team, capnp::Data::Reader digest);
  void Point(const Caller& caller, schema::RegistryRequest::Reader request);
  void Remember(const std::string& team, schema::RegistryRequest::Remember::Reader request);

  Store& store_;
  Space& space_;
  std::function<WallTime()> clock_;
  std::map<Digest, WallTime> held_;  // What is on its way to a tag, and until when it may be.
  WallTime next_expiry_{};
};

}  // namespace kiln
