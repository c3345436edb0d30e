// `kiln coordinator` and `kiln worker`, and how the other commands reach them.

#include <atomic>
#include <fstream>
#include <thread>

#include "compiler/loop/target.h"
#include "coordinator/monitoring.h"
#include "coordinator/server.h"
#include "protocol/log.h"
#include "runtime/cuda/cuda_device.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"
#include "tools/client/key_file.h"
#include "worker/identity.h"
#include "worker/worker_pool.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::duration_cast;

constexpr std::chrono::milliseconds kStep(50);
// A command that has the store for a moment should not keep a service from starting.
constexpr std::chrono::seconds kLockPatience(10);
constexpr size_t kServiceWriteBufferBytes = size_t{16} << 20;

std::atomic<bool> worker_was_busy = false;

// Exists while the workers can take jobs.
class ReadyFile {
 public:
  explicit ReadyFile(std::filesystem::path path) : path_(std::move(path)) { Set(false); }
  ReadyFile(const ReadyFile&) = delete;
  ReadyFile& operator=(const ReadyFile&) = delete;
  ~ReadyFile() { Remove(); }

  void Set(bool ready) {
    if (path_.empty() || std::exchange(ready_, ready) == ready) return;
    if (!ready) return Remove();
    if (!std::ofstream(path_)) throw UsageError(Cat("cannot write ", path_, ": ", ErrnoText()));
  }

 private:
  void Remove() const { unlink(path_.c_str()); }

  std::filesystem::path path_;
  std::optional<bool> ready_;
};

void RequireLoopback(const Address& address) {
  if (!address.IsLoopback())
    throw UsageError("--no-auth is only for loopback addresses, such as 127.0.0.1, and " +
                     address.host + " is not one");
}

Route RouteOf(const FarmArguments& arguments) try {
  if (arguments.no_auth) {
    RequireLoopback(Address::FromEndpoint(arguments.endpoint));
    return {arguments.endpoint};
  }
  Require(
      !arguments.key.empty(),
      "a farm needs a key: give --key or set KILN_KEY; its admin makes one with kiln keys create");
  const KeyFile key = ReadKeyFile(arguments.key);
  return {arguments.endpoint, key.farm_key, key.own};
} catch (const Error& error) {
  throw UsageError(error.what());
}

ServerSettings SettingsOf(const CoordinatorArguments& arguments) {
  if (arguments.no_auth) RequireLoopback(Address::FromEndpoint(arguments.listen));
  if (arguments.no_auth && !arguments.http.empty())
    RequireLoopback(Address::FromHostAndPort(arguments.http));
  ServerSettings settings{.listen = Address::FromEndpoint(arguments.listen),
                          .check_keys = !arguments.no_auth};
  CoordinatorSettings& inner = settings.coordinator;
  inner.database.write_buffer_bytes = kServiceWriteBufferBytes;
  inner.remote = RemoteSettingsOf(arguments.remote);
  if (arguments.keep) inner.keep = duration_cast<WallTime>(*arguments.keep);
  if (arguments.job_timeout)
    inner.limits.job = duration_cast<Scheduler::Time>(*arguments.job_timeout);
  if (arguments.lease) inner.limits.silence = duration_cast<Scheduler::Time>(*arguments.lease);
  inner.limits.tries = arguments.tries.value_or(inner.limits.tries);
  return settings;
}

bool RunsHere(const Target& target) {
  // The host is an x86-64, and those targets come first, in order.
  return target.is_gpu() ? CapabilityOfGpu(0) >= target.capability
                         : &target <= &TargetNamed("host");
}

// 0 if there is none.
int CapabilityHere() try { return CapabilityOfGpu(0); } catch (const Error&) {
  return 0;
}

WorkerSettings SettingsOf(const WorkerArguments& arguments) try {
  WorkerSettings settings{RouteOf(arguments.farm), {}, arguments.job_memory};
  for (const std::string& target : arguments.targets)
    settings.targets.emplace_back(TargetNamed(target).name);
  for (const std::string& target : arguments.runs) {
    Require(RunsHere(TargetNamed(target)), "--run: this machine cannot run ", target);
    settings.runs.emplace_back(TargetNamed(target).name);
  }
  if (arguments.no_measure) return settings;
  for (const Target& target : AllTargets()) settings.measures.emplace_back(target.name);
  settings.measures = MeasuredHere(settings.targets.empty() ? settings.measures : settings.targets);
  return settings;
} catch (const Error& error) {
  throw UsageError(error.what());
}

}  // namespace

std::vector<std::string> MeasuredHere(std::vector<std::string> targets) {
  std::optional<int> capability;
  std::erase_if(targets, [&](const std::string& name) {
    const Target& target = TargetNamed(name);
    if (!target.is_gpu())
      return !RunsHere(target) || target.vector_bytes != TargetNamed("host").vector_bytes;
    if (!capability) capability = CapabilityHere();
    return target.capability != capability;
  });
  return targets;
}

std::filesystem::path StoreOrDefault(const std::filesystem::path& store) {
  return store.empty() ? DefaultStore() : store;
}

FarmSettings SettingsOf(const FarmArguments& arguments) {
  FarmSettings settings{.workers = arguments.workers,
                        .team = arguments.team,
                        .timeout = arguments.timeout,
                        .check_in = ThrowIfInterrupted};
  if (arguments.endpoint.empty()) {
    settings.store = StoreOrDefault(arguments.store);
  } else {
    settings.route = RouteOf(arguments);
  }
  return settings;
}

FarmSettings OfExistingStore(const FarmArguments& arguments) {
  FarmSettings settings = SettingsOf(arguments);
  if (!arguments.store.empty() && !std::filesystem::exists(arguments.store / "db"))
    throw Transient("there is no store in ", arguments.store.string());
  return settings;
}

int CoordinatorCommand(const CoordinatorArguments& arguments) {
  const ServerSettings settings = SettingsOf(arguments);
  StoreLock lock(StoreOrDefault(arguments.store));
  for (const Clock::time_point end = Clock::now() + kLockPatience; !lock.TryTake();
       std::this_thread::sleep_for(kStep)) {
    if (Clock::now() > end)
      throw Transient("another process has the store ", lock.folder().string());
  }
  StartLogging();
  const DeferredInterrupts deferred;
  const Server server(lock, settings);
  std::optional<Monitoring> monitoring;
  if (!arguments.http.empty())
    monitoring.emplace(Address::FromHostAndPort(arguments.http), server, !arguments.no_auth);
  LogInfo("listening", {{"endpoint", server.endpoint()},
                        {"http_port", int64_t{monitoring ? monitoring->port() : 0}},
                        {"store", lock.folder().string()}});
  for (; !TakeInterrupt(); std::this_thread::sleep_for(kStep)) server.CheckHealth();
  LogInfo("stopping");
  return kSuccess;
}

int WorkerCommand(const WorkerArguments& arguments) {
  const WorkerSettings settings = SettingsOf(arguments);
  StartLogging();
  const DeferredInterrupts deferred;
  (void)std::signal(kBusySignal, [](int) { worker_was_busy = true; });
  ReadyFile ready(arguments.ready_file);
  Connection connection(settings.route, PeerName("pool"));
  WorkerPool pool(settings, arguments.farm.workers, connection);
  LogInfo("started", {{"farm", settings.route.endpoint},
                      {"workers", int64_t{arguments.farm.workers}},
                      {"compiler", CompilerIdentity()}});
  Clock::time_point last_busy = Clock::now();
  for (bool draining = false, connected = false, ever_connected = false;
       !draining || !pool.empty();) {
    if (worker_was_busy.exchange(false)) last_busy = Clock::now();
    const bool idle = !draining && arguments.idle && Clock::now() - last_busy > *arguments.idle;
    if (TakeInterrupt() || idle) {
      if (std::exchange(draining, true)) break;
      LogInfo("draining", {{"cause", idle ? "idle" : "signal"}});
      pool.Drain();
    }
    for (const std::string& cause : pool.Supervise())
      LogWarning("worker ended", {{"cause", cause}});
    if (const std::optional<std::string> bytes = connection.Receive(kStep)) {
      const Parsed<schema::FromCoordinator> message(*bytes);
      if (message->isFailure()) throw Transient(AsString(message->getFailure().getMessage()));
    }
    ever_connected |= connection.TakeReconnected();
    if (!ever_connected) connection.RequireHandshake();
    if (connected != connection.connected()) LogInfo(connected ? "disconnected" : "connected");
    connected = connection.connected();
    ready.Set(connected && !draining);
  }
  pool.Disown();
  connection.Flush(std::chrono::seconds(1));
  LogInfo("stopped");
  return kSuccess;
}

}  // namespace kiln
