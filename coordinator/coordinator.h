#pragma once

#include <filesystem>
#include <functional>

#include "coordinator/admin_desk.h"
#include "coordinator/build_desk.h"
#include "coordinator/vitals.h"

namespace kiln {

struct CoordinatorSettings {
  Scheduler::Limits limits;
  WallTime keep = std::chrono::days(7);  // How long a kept build stays after it ends.
  DatabaseOptions database;
  std::function<WallTime()> clock = WallClock;
};

// A coordinator without its sockets: messages and ticks go in, and messages come out. It belongs to
// one thread.
class Coordinator {
 public:
  static constexpr Scheduler::Time kTickInterval{250};

  // Throws a transient error if the store in `folder` cannot be opened.
  Coordinator(const std::filesystem::path& folder, const CoordinatorSettings& settings,
              Sender send);

  // Whatever the peer sent, these throw nothing.
  void Receive(const Received& received);
  // Time counts in ticks, so that a machine waking from sleep does not find every lease expired.
  void Tick();

  Access& access() { return access_; }
  Vitals vitals();

 private:
  void Handle(const Peer& peer, schema::ToCoordinator::Reader message,
              schema::FromCoordinator::Builder answer);
  void HandleWorker(const Caller& caller, const Peer& peer, schema::ToCoordinator::Reader message);
  void CarryCommands();
  void Carry(const Scheduler::Assign& assign);
  void Carry(const Scheduler::Tried& tried);

  Scheduler::Limits limits_;
  Sender send_;
  Store store_;
  Access access_;
  Scheduler scheduler_;
  Pipeline pipeline_;
  Builds builds_;
  Space space_;
  BuildDesk build_desk_;
  AdminDesk admin_desk_;
  Vitals vitals_;
};

}  // namespace kiln
