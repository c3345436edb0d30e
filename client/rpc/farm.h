#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/message.h"
#include "protocol/http/link_client.h"
#include "protocol/schema/wire.h"
#include "protocol/transport/connection.h"

namespace kiln::client {

struct FarmSettings {
  // If this has no endpoint, the farm is the local one that all the commands using `store` share.
  protocol::Route route;
  std::filesystem::path store;
  int workers = 0;                    // How many worker processes to bring to a local farm.
  bool workers_on_demand = false;     // Whether they start only when Farm::NeedWorkers is called.
  std::vector<std::string> measures;  // The targets whose tuning candidates those workers measure.
  // If this is set and the owner of `store` cannot answer, the farm moves to another store inside
  // that folder, and calls this with a sentence that says so.
  std::function<void(const std::string&)> on_other_store;

  std::string team;  // Empty means the access key's own team.
  // How long after connecting the client stops waiting for a build, or for a coordinator that is
  // silent.
  std::optional<std::chrono::duration<double>> timeout;
  std::function<void()> check_in = [] {};  // Called often while waiting. It may throw to interrupt.
  // Hears of an engine that the farm waits for, and of a bucket that this machine cannot reach.
  std::function<void(const std::string&)> warn = [](const std::string&) {};
};

// A farm that runs inside the commands on this machine. The client has to keep it going while it
// waits. client/local/ implements it.
class EmbeddedFarm {
 public:
  virtual ~EmbeddedFarm() = default;

  // The connection is valid until the next call of NoteSilence.
  virtual protocol::Connection& connection() = 0;
  // Returns a phrase that names the process that has the store.
  virtual std::string OwnerName() const = 0;
  // Called while a call waits, with the time for which the owner has said nothing, and whether any
  // owner has answered before. It may move to another store, or give up with a transient error.
  virtual void NoteSilence(std::chrono::steady_clock::duration silence, bool has_answered) = 0;
  // Replaces dead workers, and takes over the store if its owner has gone. It is called often.
  virtual void Maintain() = 0;
  virtual void NeedWorkers() = 0;
  // Called when a result arrives, which shows that the workers make progress however many have
  // died.
  virtual void NoteResult() = 0;
  // Called before this command's workers are killed. They may hold another command's jobs, which
  // must not lose a try for it.
  virtual void Leave() = 0;
};

// A client's connection to a coordinator. It survives lost connections and restarts by repeating
// the calls that have no answer yet. If it gives up, it throws a transient error. It is not
// thread-safe.
class Farm {
 public:
  using Answer = Parsed<schema::FromCoordinator>;
  using Fill = std::function<void(schema::ToCoordinator::Builder)>;

  // Returns when the coordinator has answered. Without `local`, the settings must have an endpoint.
  // Connect, in client/local/local_farm.h, takes settings of either kind.
  explicit Farm(FarmSettings settings, std::unique_ptr<EmbeddedFarm> local = nullptr);
  ~Farm();

  // Sends a call without waiting, and returns the number to pass to Await.
  uint64_t Post(const Fill& fill);
  // Waits for the answer to a call. If the coordinator refused the call, it throws that error,
  // which may be UnknownBuild.
  Answer Await(uint64_t call);
  // Like Await, but it returns a refusal as an answer instead of throwing it.
  Answer AwaitAny(uint64_t call);
  Answer Ask(const Fill& fill) { return Await(Post(fill)); }
  // Drops all calls that have not been awaited.
  void Abandon();
  // Sends a message once, and expects no answer. It is not repeated if it is lost.
  void Tell(const Fill& fill);
  // Waits for a notification or a reconnection, but only briefly, so the caller must poll
  // afterwards. Throws a transient error if the settings' timeout has passed.
  void AwaitNotification();
  // Runs `work` again if it is refused after the coordinator has changed. The new one may lack what
  // the old one was holding for this client.
  void RepeatIfInterrupted(const std::function<void()>& work);

  // Returns the way to the farm's bucket, or null if it has none.
  protocol::LinkClient* bucket() { return bucket_.get(); }

  // Starts this command's workers, if they were to wait for that.
  void NeedWorkers() {
    if (local_) local_->NeedWorkers();
  }
  // Calls the settings' `check_in`. Long computations call this so that they can be interrupted.
  void CheckIn() const { settings_.check_in(); }

 private:
  using Clock = std::chrono::steady_clock;

  protocol::Connection& connection() { return local_ ? local_->connection() : *remote_; }
  std::string Message(uint64_t call, const Fill& fill);
  void Resend();
  void NoteHindrance(schema::FromCoordinator::Reader message);
  void Step();
  void RequireTimeLeft(const std::string& unfinished) const;
  std::string Name() const;

  FarmSettings settings_;
  std::unique_ptr<EmbeddedFarm> local_;
  std::unique_ptr<protocol::Connection> remote_;  // Null if the farm is local.
  Clock::time_point started_ = Clock::now();
  std::optional<Clock::time_point> heard_;
  uint64_t calls_ = 0;
  std::map<uint64_t, std::string> unanswered_;
  std::map<uint64_t, Answer> answers_;
  bool notified_ = false;
  uint64_t reconnections_ = 0;
  std::unique_ptr<protocol::LinkClient> bucket_;
  std::string outage_;  // The engine that the farm last said that it waits for, or empty.
  std::optional<Clock::time_point> warned_;
  // Since when standbys have been pointing to a leader, with no answer from that.
  std::optional<Clock::time_point> turned_away_;
};

// Each of these wraps one kind of request in a call. About makes a request about the build `id`.
Farm::Fill About(const std::string& id, std::function<void(schema::BuildRequest::Builder)> fill);
Farm::Fill ToRegistry(std::function<void(schema::RegistryRequest::Builder)> fill);
Farm::Fill ToTuning(std::function<void(schema::TuningRequest::Builder)> fill);
Farm::Fill AsAdmin(std::function<void(schema::AdminRequest::Builder)> fill);

}  // namespace kiln::client
