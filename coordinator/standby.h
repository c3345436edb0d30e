#pragma once

#include "coordinator/coordinator.h"

namespace kiln::coordinator {

// A coordinator that does not lead. It serves the tags and the bundles of its store, which its
// owner must bring up to date before each request. It changes nothing.
class Standby : public Duty {
 public:
  // The arguments are as for a Coordinator. `gate` must let only pings through, and the requests
  // that this serves.
  Standby(artifacts::Store& store, const CoordinatorSettings& settings, protocol::Sender send,
          std::function<void()> wake, Gate gate);
  ~Standby() override;

  bool Serves(schema::ToCoordinator::Reader message) const;

  void Receive(protocol::Received received) override;
  void Tick() override;
  void DrainMailbox() override;
  void Step() override;
  bool has_slices() const override { return background_.has_slices(); }
  Access& access() override { return access_; }
  Metrics metrics() override;

 private:
  void Handle(Call& call, Call::Answer answer);

  artifacts::Store& store_;
  Gate gate_;
  Mailbox mailbox_;
  Calls calls_;
  Background background_;
  BucketKeeper bucket_;
  WriteThrough write_through_;
  Downloads downloads_;
  Access access_;
  std::chrono::milliseconds now_{};
};

}  // namespace kiln::coordinator
