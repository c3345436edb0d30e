#pragma once

#include <chrono>
#include <deque>
#include <map>

#include "coordinator/registry/tags.h"
#include "coordinator/storage/offers.h"

namespace kiln::coordinator {

// Handles clients' requests about published bundles, their tags, and the cached reference outputs
// of checks. A caller finds only what belongs to its own team.
class RegistryService {
 public:
  RegistryService(artifacts::Store& store, Uploads& uploads, Offers& offers, Downloads& downloads,
                  Holds& holds, protocol::Sender send, std::function<WallTime()> clock)
      : store_(store),
        uploads_(uploads),
        offers_(offers),
        downloads_(downloads),
        holds_(holds),
        send_(std::move(send)),
        clock_(std::move(clock)) {}

  void Handle(const Caller& caller, Call& call, schema::RegistryRequest::Reader request,
              Call::Answer answer);
  // Returns where a client's uploads are held, and keeps them for as long as it is connected.
  Uploads::Source SourceOf(const Caller& caller, const Call& call, bool anew = false);
  // Gives up the uploads of the clients that have gone. `elapsed` is the time since the last call.
  void Tick(std::chrono::milliseconds elapsed);

 private:
  void Add(const Uploads::Source& source, schema::Published::Reader bundle);
  // Runs `change` unless this request has been answered before, and then gives the same answer.
  void Once(const std::string& team, uint64_t request, const std::function<void()>& change);
  void Point(const Caller& caller, Call& call, schema::RegistryRequest::Reader request);

  artifacts::Store& store_;
  Uploads& uploads_;
  Offers& offers_;
  Downloads& downloads_;
  Holds& holds_;
  protocol::Sender send_;
  std::function<WallTime()> clock_;
  // The peers that may hold uploads, and how long each has been unreachable.
  std::map<std::string, std::chrono::milliseconds> absent_;
  // The latest requests to change a tag, with their refusals. The store knows only those that did
  // change one, which is enough in a later term, because no copy of a request outlives its own.
  using RequestId = std::pair<std::string, uint64_t>;
  std::map<RequestId, std::optional<Error>> answered_;
  std::deque<RequestId> answered_in_order_;
};

}  // namespace kiln::coordinator
