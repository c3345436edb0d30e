#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "coordinator/coordinator.h"
#include "coordinator/standby.h"

namespace kiln::coordinator {

struct MemberSettings {
  CoordinatorSettings coordinator;
  // The next two matter only with a ledger.
  std::string name;  // What the other coordinators and their peers call this one.
  std::chrono::milliseconds lease = std::chrono::seconds(5);  // That of the ledger's leases.

  // Returns how often a lease is renewed, and peers are told of it.
  std::chrono::milliseconds beat() const { return lease / 5; }
};

// One of a farm's coordinators, without its sockets. It owns the store. Without a ledger it always
// leads. With one it stands by until it gets the lease, and again as soon as any call to the ledger
// fails. Each such change is to its peers what a restart would be. It is not thread-safe.
class Member : public Duty {
 public:
  // Opens the store in `folder`, and throws if it cannot. `wake` is as for a Coordinator.
  Member(const std::filesystem::path& folder, MemberSettings settings, protocol::Sender send,
         std::function<void()> wake);
  // A leader hands over what it has, and resigns.
  ~Member() override;

  void Receive(protocol::Received received) override;
  void Tick() override;
  void DrainMailbox() override;
  void Step() override;
  bool has_slices() const override;
  Access& access() override { return duty().access(); }
  Metrics metrics() override;

  // Returns null on a standby. The pointer is valid until the next call of another method.
  Coordinator* leader() { return leader_.get(); }
  // Returns a sentence that says who leads, for a request that only the leader takes.
  std::string WhyNotLeading();

  // Returns the farm's own keys, or nothing while they are not known.
  std::optional<protocol::KeyPair> FarmKeys();
  // Returns whether a key may connect, or nothing if that cannot be known now.
  std::optional<bool> Admits(const std::string& public_key);

  // The term whose lease this holds, or 0, and whether it is still loading its builds. Any thread
  // may read them.
  uint64_t held_term() const { return held_term_; }
  bool is_taking_over() const { return taking_over_; }

 private:
  using Time = std::chrono::milliseconds;

  Duty& duty() { return leader_ ? static_cast<Duty&>(*leader_) : *standby_; }
  bool is_deposed() { return leader_ && mirror_ != nullptr && !mirror_->leads(); }
  template <typename Work>
  void OnDuty(const Work& work);
  bool Send(const std::string& peer, std::string message);
  bool Accepts(const Call& call);
  bool TellStanding(const std::string& peer, bool turns_away = false);
  void TellEveryone();
  bool CatchUp();
  void NoteOutage(const std::string& cause);
  void Campaign();
  void Lead();
  void KeepLead();
  void StandBy();

  MemberSettings settings_;
  protocol::Sender send_;
  std::function<void()> wake_;
  artifacts::Store store_;
  artifacts::Mirror* mirror_;
  std::unique_ptr<Coordinator> leader_;  // Exactly one of these two is set.
  std::unique_ptr<Standby> standby_;

  uint64_t standing_ = 0;  // The term that peers are told of.
  std::set<std::string> peers_;
  std::atomic<uint64_t> held_term_ = 0;
  std::atomic<bool> taking_over_ = false;
  uint64_t term_to_resign_ = 0;         // A lease that this may hold, and no longer uses.
  std::optional<uint64_t> keys_as_of_;  // The commit after which the standby read the keys.
  bool is_behind_ = false;
  bool has_caught_up_ = false;
  std::string outage_;    // Why the ledger cannot be used, or empty.
  std::string obstacle_;  // Why this cannot serve or lead although the ledger answers, or empty.

  Time now_{};
  Time heard_{};  // When a peer last sent anything.
  Time told_{};
  Time renewed_{};
  Time pruned_{};
  Time next_campaign_{};
  // The first and the last time in a row that a peer was turned away.
  Time turning_away_since_{};
  std::optional<Time> turned_away_;
  uint64_t bytes_received_ = 0;
  uint64_t bytes_sent_ = 0;
};

}  // namespace kiln::coordinator
