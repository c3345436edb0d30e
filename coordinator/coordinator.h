#pragma once

#include <array>
#include <functional>
#include <set>

#include "coordinator/admin_service.h"
#include "coordinator/builds/build_service.h"
#include "coordinator/builds/trial_service.h"
#include "coordinator/duty.h"
#include "coordinator/storage/write_through.h"
#include "coordinator/tuning/tuning_service.h"

namespace kiln::coordinator {

struct CoordinatorSettings {
  Scheduler::Limits limits;
  WallTime keep = std::chrono::days(7);  // How long a kept build stays after it ends.
  WallTime verify_every{};  // How often the store is verified unasked, or zero for never.
  artifacts::StoreOptions store;
  artifacts::BucketOpener open_bucket;  // Null if there is no bucket. A ledger needs one.
  bool threaded = true;                 // As for Background.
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

// Returns the error for a store into which another is still being moved.
Error UnfinishedMove();

// A leading coordinator without its sockets: messages and ticks go in, and messages come out
// through `send`. It is not thread-safe.
class Coordinator : public Duty {
 public:
  // The store must outlive this object. `wake` is called, on any thread, when there is work for
  // DrainMailbox. Throws a transient error if the store cannot be used.
  Coordinator(
      artifacts::Store& store, const CoordinatorSettings& settings, protocol::Sender send,
      std::function<void()> wake = [] {}, Gate gate = nullptr);
  ~Coordinator() override;

  void Receive(protocol::Received received) override;
  void Tick() override;
  void DrainMailbox() override;
  void Step() override;
  bool has_slices() const override { return background_.has_slices(); }
  Access& access() override { return access_; }
  Metrics metrics() override;

  // Returns whether no work is under way, here or on other threads.
  bool idle() const { return background_.idle(); }
  bool has_waiting_calls() const { return calls_.has_waiting(); }
  // Returns whether entries are on their way to a bucket that answers.
  bool is_writing_through() const { return write_through_.unwritten() > 0 && bucket_.is_ready(); }
  // Returns whether entries are being removed, to meet a limit or after a refusal.
  bool is_removing() const { return quotas_.is_collecting() || holds_.is_removing(); }

  // Returns a serialised FromCoordinator that holds an overview, a build's progress or, for a wrong
  // token, a failure. Throws UnknownBuild if the build does not exist or the token may not see it.
  std::string Query(const StatusQuery& query);

 private:
  void Handle(Call& call, Call::Answer answer);
  void ConfirmLead();
  void ResumeWaiting();
  void HandleWorker(const Caller& caller, const protocol::Peer& peer,
                    schema::ToCoordinator::Reader message);
  void WriteOverview(const Caller& caller, bool for_dashboard, schema::Overview::Builder out);
  std::set<std::string> FindDisconnected(
      const std::function<bool(const Scheduler::Worker&)>& is_suspect);
  void DropDisconnected();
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
  Gate gate_;
  Mailbox mailbox_;
  Calls calls_;
  artifacts::Store& store_;
  Background background_;
  BucketKeeper bucket_;
  WriteThrough write_through_;
  Holds holds_;
  Access access_;
  TuningRecords records_;
  Scheduler scheduler_;
  Pipeline pipeline_;
  Builds builds_;
  Quotas quotas_;
  Uploads uploads_;
  Downloads downloads_;
  Offers offers_;
  StoreHealth health_;
  BuildService build_service_;
  AdminService admin_service_;
  RegistryService registry_service_;
  TrialService trial_service_;
  TuningService tuning_service_;
  Metrics metrics_;
  std::string store_failure_;           // Why the store cannot be written, or empty.
  std::set<std::string> disconnected_;  // The busy workers that the last tick could not reach.
};

}  // namespace kiln::coordinator
