#pragma once

#include <array>
#include <filesystem>
#include <functional>

#include "coordinator/admin_service.h"
#include "coordinator/builds/build_service.h"
#include "coordinator/builds/trial_service.h"
#include "coordinator/metrics.h"
#include "coordinator/tuning/tuning_service.h"

namespace kiln::coordinator {

struct CoordinatorSettings {
  Scheduler::Limits limits;
  WallTime keep = std::chrono::days(7);  // How long a kept build stays after it ends.
  WallTime verify_every{};  // How often the store is verified unasked, or zero for never.
  artifacts::StoreOptions store;
  std::function<WallTime()> clock = WallClock;
  std::string remote;  // A serialised schema::RemoteCache, or empty for none.
};

// A request of the dashboard, for the overview or for the progress of one build.
struct StatusQuery {
  std::optional<std::string> token;  // Unset if the server checks no keys.
  std::string build;                 // A build's id, or empty for the overview.
  // The position in the build's results, from the previous Progress, or 0 to start over.
  uint64_t epoch = 0;
  uint64_t cursor = 0;
};

// A coordinator without its sockets: messages and ticks go in, and messages come out through
// `send`. It is not thread-safe, except for its mailbox.
class Coordinator {
 public:
  static constexpr Scheduler::Time kTickInterval{250};

  // Opens the store in `folder`, and throws a transient error if it cannot. `wake` is called, on
  // any thread, when work is posted to the mailbox; the owner should then call DrainMailbox.
  Coordinator(
      const std::filesystem::path& folder, const CoordinatorSettings& settings,
      protocol::Sender send, std::function<void()> wake = [] {});
  ~Coordinator();

  // Handles one message. It does not throw, whatever the peer sent: a bad request is answered with
  // a failure.
  void Receive(protocol::Received received);
  // Advances time by kTickInterval. Time is counted in ticks, so that a machine that wakes from
  // sleep does not find every lease expired.
  void Tick();

  // Runs the work that other threads have posted.
  void DrainMailbox();
  // Runs one slice of the long work on the store, which takes a few milliseconds at most. The owner
  // should call it between messages for as long as `has_slices` holds.
  void Step();
  bool has_slices() const { return background_.has_slices(); }
  // Returns whether no work is under way, here or on other threads.
  bool idle() const { return background_.idle(); }
  // Returns whether entries are being removed, to meet a limit or after a refusal.
  bool is_removing() const { return quotas_.is_collecting() || holds_.is_removing(); }

  // Returns a serialised FromCoordinator that holds an overview, a build's progress or, for a wrong
  // token, a failure. Throws UnknownBuild if the build does not exist or the token may not see it.
  std::string Query(const StatusQuery& query);

  // Any thread may post to the mailbox.
  Mailbox& mailbox() { return mailbox_; }
  Access& access() { return access_; }
  Metrics metrics();

 private:
  void Handle(Call& call, Call::Answer answer);
  void HandleWorker(const Caller& caller, const protocol::Peer& peer,
                    schema::ToCoordinator::Reader message);
  void WriteOverview(const Caller& caller, bool for_dashboard, schema::Overview::Builder out);
  void DropDisconnected(const std::function<bool(const Scheduler::Worker&)>& is_suspect);
  void TickStore();
  std::string Trouble() const;
  std::vector<Need> Needs();
  std::vector<Digest> Roots();
  JobOwner& OwnerOf(schema::JobKind kind);
  std::array<JobOwner*, 3> job_owners() { return {&pipeline_, &trial_service_, &tuning_service_}; }
  void ExecuteCommands();
  void Execute(const Scheduler::Assign& assign);
  void Execute(const Scheduler::Tried& tried);

  Scheduler::Limits limits_;
  protocol::Sender send_;
  Mailbox mailbox_;
  Calls calls_;
  artifacts::Store store_;
  Background background_;
  Holds holds_;
  Access access_;
  TuningRecords records_;
  Scheduler scheduler_;
  Pipeline pipeline_;
  Builds builds_;
  Quotas quotas_;
  Uploads uploads_;
  StoreHealth health_;
  BuildService build_service_;
  AdminService admin_service_;
  RegistryService registry_service_;
  TrialService trial_service_;
  TuningService tuning_service_;
  Metrics metrics_;
  std::string store_failure_;  // Why the store cannot be written, or empty.
};

}  // namespace kiln::coordinator
