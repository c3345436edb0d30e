#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "protocol/connection.h"
#include "protocol/message.h"
#include "protocol/wire.h"

namespace kiln {

struct FarmSettings {
  // With no endpoint, the farm is that of all the commands on this machine that use `store`.
  Route route;
  std::filesystem::path store;
  int workers = 0;                    // Processes of this program to bring to such a farm.
  std::vector<std::string> measures;  // The targets whose candidates those measure.

  std::string team;  // Empty means the key's own.
  // After this, there is no more waiting for a build, or for a coordinator that is silent.
  std::optional<std::chrono::duration<double>> timeout;
  std::function<void()> check_in = [] {};  // Called often. It may throw.
};

// The store under the XDG cache folder.
std::filesystem::path DefaultStore();

class LocalFarm;

// A client's conversation with a coordinator. It rides out lost connections and restarts by
// repeating the calls that have no answer yet. If it gives up, it throws a transient error.
class Farm {
 public:
  using Answer = Parsed<schema::FromCoordinator>;
  using Fill = std::function<void(schema::ToCoordinator::Builder)>;

  // Returns when the coordinator has answered.
  explicit Farm(FarmSettings settings);
  ~Farm();

  // Returns the number of the call.
  uint64_t Post(const Fill& fill);
  // Throws what the coordinator refused the call with, which may be UnknownBuild.
  Answer Await(uint64_t call);
  // The same, but a refusal is an answer too.
  Answer AwaitAny(uint64_t call);
  Answer Ask(const Fill& fill) { return Await(Post(fill)); }
  // Drops all calls that have not been awaited.
  void Abandon();
  // Sent once, with no answer.
  void Tell(const Fill& fill);
  // Returns when a watched build may have moved on.
  void AwaitNews();

  void CheckIn() const { settings_.check_in(); }

 private:
  using Clock = std::chrono::steady_clock;

  std::string Message(uint64_t call, const Fill& fill) const;
  void Step();
  void RequireTimeLeft(const std::string& unfinished) const;
  std::string Name() const;

  FarmSettings settings_;
  std::unique_ptr<LocalFarm> local_;
  std::optional<Connection> remote_;
  Connection& connection_;
  Clock::time_point started_ = Clock::now();
  std::optional<Clock::time_point> heard_;
  uint64_t calls_ = 0;
  std::map<uint64_t, std::string> unanswered_;
  std::map<uint64_t, Answer> answers_;
  bool news_ = false;
};

// A call about one build.
Farm::Fill About(const std::string& id, std::function<void(schema::BuildRequest::Builder)> fill);
Farm::Fill ToRegistry(std::function<void(schema::RegistryRequest::Builder)> fill);
Farm::Fill ToTuning(std::function<void(schema::TuningRequest::Builder)> fill);
Farm::Fill AsAdmin(std::function<void(schema::AdminRequest::Builder)> fill);

}  // namespace kiln
