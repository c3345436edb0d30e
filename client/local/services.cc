#include "client/local/services.h"

#include <atomic>
#include <csignal>
#include <thread>

#include "artifacts/remote/aws_provider.h"
#include "base/log.h"
#include "coordinator/http/descriptor_reserve.h"
#include "coordinator/http/http_server.h"
#include "coordinator/server.h"
#include "worker/jobs/identity.h"
#include "worker/jobs/measure_job.h"
#include "worker/jobs/trial.h"
#include "worker/process/worker_pool.h"
#include "worker/worker_process.h"

namespace kiln::client {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::duration_cast;

constexpr std::chrono::milliseconds kStep(50);
// A command that has the store for a moment should not keep a service from starting.
constexpr std::chrono::seconds kLockTimeout(10);
constexpr std::chrono::seconds kDescriptorCountInterval(5);
constexpr size_t kServiceWriteBufferBytes = size_t{16} << 20;
constexpr std::chrono::days kVerifyEvery(7);

std::atomic<bool> worker_was_busy = false;

coordinator::ServerSettings ServerSettingsOf(const CoordinatorOptions& options) {
  coordinator::ServerSettings settings{.listen = protocol::Address::FromEndpoint(options.listen),
                                       .check_keys = !options.no_auth,
                                       .finishes_collecting = false};
  coordinator::CoordinatorSettings& inner = settings.member.coordinator;
  inner.store.write_buffer_bytes = kServiceWriteBufferBytes;
  inner.verify_every = duration_cast<WallTime>(options.verify_every.value_or(kVerifyEvery));
  inner.remote = options.remote;
  inner.open_bucket = BucketOpenerOf(options.engines);
  settings.member.name = Cat("the coordinator on ", HostName(), " at port ", settings.listen->port);
  if (options.leader_lease)
    settings.member.lease = duration_cast<std::chrono::milliseconds>(*options.leader_lease);
  if (options.keep) inner.keep = duration_cast<WallTime>(*options.keep);
  if (options.job_timeout)
    inner.limits.job = duration_cast<coordinator::Scheduler::Time>(*options.job_timeout);
  if (options.lease)
    inner.limits.silence = duration_cast<coordinator::Scheduler::Time>(*options.lease);
  inner.limits.tries = options.tries.value_or(inner.limits.tries);
  return settings;
}

// Returns a message that has no answer, unless a standby turns it away. The deaths of workers must
// be reported to the leader.
std::string SearchForLeader() {
  Draft<schema::ToCoordinator> message;
  message->setPing();
  message->setNeedsLeader(true);
  return message.Bytes();
}

}  // namespace

void RunCoordinator(const CoordinatorOptions& options, const StopRequest& stop_requested) {
  coordinator::ServerSettings settings = ServerSettingsOf(options);
  const auto ledger = OpenLedger(options.engines, settings.member.lease);
  const auto spare_ledger = OpenLedger(options.engines, settings.member.lease);
  settings.member.coordinator.store.ledger = ledger.get();
  settings.spare_ledger = spare_ledger.get();
  coordinator::StoreLock lock(options.store);
  for (const Clock::time_point end = Clock::now() + kLockTimeout; !lock.TryTake();
       std::this_thread::sleep_for(kStep)) {
    if (stop_requested()) return;
    if (Clock::now() > end)
      throw Transient(lock.Owner().Name(), " has the store ", lock.folder().string());
  }
  StartLogging();
  const coordinator::Server server(lock, settings);
  std::optional<coordinator::HttpServer> http;
  if (!options.http.empty())
    http.emplace(protocol::Address::FromHostAndPort(options.http), server, !options.no_auth);
  for (; server.endpoint().empty(); std::this_thread::sleep_for(kStep)) {
    server.CheckHealth();
    if (stop_requested()) return;
  }
  LogInfo("listening", {{"endpoint", server.endpoint()},
                        {"http_port", int64_t{http ? http->port() : 0}},
                        {"store", lock.folder().string()}});
  bool was_short = false;
  for (Clock::time_point next_count; !stop_requested(); std::this_thread::sleep_for(kStep)) {
    server.CheckHealth();
    if (Clock::now() < next_count) continue;
    next_count = Clock::now() + kDescriptorCountInterval;
    const std::string shortage = coordinator::DescriptorShortage();
    if (!shortage.empty() && !was_short) LogWarning("short of descriptors", {{"cause", shortage}});
    was_short = !shortage.empty();
  }
  LogInfo("stopping");
}

void RunWorkers(const WorkerOptions& options, const StopRequest& stop_requested) {
  const worker::WorkerSettings settings{options.route, options.targets, options.job_memory,
                                        options.runs, options.measures};
  StartLogging();
  (void)std::signal(worker::kBusySignal, [](int) { worker_was_busy = true; });
  protocol::Connection connection(settings.route, protocol::PeerName("pool"));
  worker::WorkerPool pool(settings, options.processes, connection);
  LogInfo("started", {{"farm", settings.route.endpoint},
                      {"workers", int64_t{options.processes}},
                      {"compiler", worker::CompilerIdentity()}});
  Clock::time_point last_busy = Clock::now();
  for (bool draining = false, connected = false, ever_connected = false;
       !draining || !pool.empty();) {
    if (worker_was_busy.exchange(false)) last_busy = Clock::now();
    const bool idle = !draining && options.idle && Clock::now() - last_busy > *options.idle;
    if (stop_requested() || idle) {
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
    if (connection.TakeReconnected()) {
      ever_connected = true;
      connection.Send(SearchForLeader());
    }
    if (!ever_connected) connection.RequireHandshake();
    if (connected != connection.connected()) LogInfo(connected ? "disconnected" : "connected");
    connected = connection.connected();
    options.set_ready(connected && !draining);
  }
  pool.Disown();
  connection.Flush(std::chrono::seconds(1));
  LogInfo("stopped");
}

std::optional<int> RunAsChildProcess(std::span<char*> arguments) {
  if (arguments.size() < 2) return std::nullopt;
  const std::string_view subcommand = arguments[1];
  if (subcommand == worker::kWorkerSubcommand) worker::RunWorkerProcess(arguments.subspan(2));
  if (subcommand == worker::kTrialSubcommand) return worker::RunTrialProcess(arguments.subspan(2));
  if (subcommand == worker::kMeasureSubcommand)
    return worker::RunMeasureProcess(arguments.subspan(2));
  if (subcommand == artifacts::kAwsProviderSubcommand) artifacts::RunAwsProviderProcess();
  return std::nullopt;
}

}  // namespace kiln::client
