#pragma once

#include <filesystem>
#include <functional>

#include "coordinator/admin_desk.h"
#include "coordinator/build_desk.h"
#include "coordinator/trial_desk.h"
#include "coordinator/tuning_desk.h"
#include "coordinator/vitals.h"

namespace kiln {

struct CoordinatorSettings {
  Scheduler::Limits limits;
  WallTime keep = std::chrono::days(7);  // How long a kept build stays after it ends.
  DatabaseOptions database;
  std::function<WallTime()> clock = WallClock;
  std::string remote;  // A schema::RemoteCache, or empty.
};

// What the dashboard asks.
struct Glance {
  std::optional<std::string> token;  // Nothing where no keys are checked.
  std::string build;                 // Empty for the overview.
  uint64_t epoch = 0;
  uint64_t cursor = 0;
};

// A coordinator without its sockets: messages and ticks go in, and messages come out. It belongs to
// one thread.
class Coordinator {
 public:
  static constexpr Scheduler::Time kTickInterval{250};

  // Throws a transient error if the store in `folder` cannot be opened. `wake` is called, on any
  // thread, when there is mail.
  Coordinator(
      const std::filesystem::path& folder, const CoordinatorSettings& settings, Sender send,
      std::function<void()> wake = [] {});

  // Whatever the peer sent, these throw nothing.
  void Receive(const Received& received);
  // Time counts in ticks, so that a machine waking from sleep does not find every lease expired.
  void Tick();

  void OpenMail();

  // A FromCoordinator: an overview, a progress, or a failure for a wrong token. Throws
  // UnknownBuild.
  std::string Show(const Glance& glance);

  // The one thing that any thread may use.
  Mailbox& mailbox() { return mailbox_; }
  Access& access() { return access_; }
  Vitals vitals();

 private:
  void Handle(const Peer& peer, schema::ToCoordinator::Reader message,
              schema::FromCoordinator::Builder answer);
  void HandleWorker(const Caller& caller, const Peer& peer, schema::ToCoordinator::Reader message);
  std::vector<Digest> Roots();
  void CarryCommands();
  void Carry(const Scheduler::Assign& assign);
  void Carry(const Scheduler::Tried& tried);

  Scheduler::Limits limits_;
  Sender send_;
  Mailbox mailbox_;
  Store store_;
  Access access_;
  TuningRecords records_;
  Scheduler scheduler_;
  Pipeline pipeline_;
  Builds builds_;
  Space space_;
  BuildDesk build_desk_;
  AdminDesk admin_desk_;
  RegistryDesk registry_desk_;
  TrialDesk trial_desk_;
  TuningDesk tuning_desk_;
  Vitals vitals_;
};

}  // namespace kiln
