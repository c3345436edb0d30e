// `kiln coordinator` and `kiln worker`, and how the other commands reach them.

#include <unistd.h>

#include <fstream>
#include <iostream>
#include <utility>

#include "client/local/capabilities.h"
#include "client/rpc/key_file.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"

namespace kiln::cli {
namespace {

using client::FarmSettings;
using client::WorkerOptions;
using protocol::Address;

// A file that exists while the workers can take jobs, for a readiness probe.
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

protocol::Route RouteOf(const FarmArguments& arguments) try {
  if (arguments.no_auth) {
    for (const Address& address : Address::FromEndpoints(arguments.endpoint))
      RequireLoopback(address);
    return {arguments.endpoint};
  }
  Require(
      !arguments.key.empty(),
      "a farm needs a key: give --key or set KILN_KEY; its admin makes one with kiln keys create");
  const client::KeyFile key = client::ReadKeyFile(arguments.key);
  return {arguments.endpoint, key.farm_key, key.own};
} catch (const Error& error) {
  throw UsageError(error.what());
}

WorkerOptions OptionsOf(const WorkerArguments& arguments) try {
  WorkerOptions options{.route = RouteOf(arguments.farm),
                        .processes = arguments.farm.workers,
                        .job_memory = arguments.job_memory,
                        .idle = arguments.idle};
  for (const std::string& target : arguments.targets)
    options.targets.push_back(client::ResolveTarget(target));
  for (const std::string& target : arguments.runs) {
    Require(client::RunsHere(target), "--run: this machine cannot run ", target);
    options.runs.push_back(client::ResolveTarget(target));
  }
  if (!arguments.no_measure)
    options.measures =
        client::MeasuredHere(options.targets.empty() ? client::TargetNames() : options.targets);
  return options;
} catch (const Error& error) {
  throw UsageError(error.what());
}

}  // namespace

std::filesystem::path StoreOrDefault(const std::filesystem::path& store) {
  return store.empty() ? client::DefaultStore() : store;
}

FarmSettings SettingsOf(const FarmArguments& arguments) {
  FarmSettings settings{.workers = arguments.workers,
                        .team = arguments.team,
                        .timeout = arguments.timeout,
                        .check_in = ThrowIfInterrupted};
  settings.warn = [](const std::string& warning) {
    std::cerr << "kiln: warning: " << Printable(warning) << "\n";
  };
  if (arguments.endpoint.empty()) {
    settings.store = StoreOrDefault(arguments.store);
  } else {
    settings.route = RouteOf(arguments);
  }
  return settings;
}

FarmSettings OfExistingStore(const FarmArguments& arguments) {
  FarmSettings settings = SettingsOf(arguments);
  if (!arguments.store.empty() && !client::HasStore(arguments.store))
    throw Transient("there is no store in ", arguments.store.string());
  return settings;
}

FarmSettings OfCache(const FarmArguments& arguments) {
  FarmSettings settings = SettingsOf(arguments);
  if (!arguments.store.empty()) return settings;
  settings.on_other_store = [](const std::string& why) {
    static std::string said;  // A command may connect several times.
    if (std::exchange(said, why) != why) std::cerr << "kiln: warning: " << Printable(why) << "\n";
  };
  return settings;
}

client::EngineOptions EnginesOf(const EngineArguments& arguments) {
  return {AsUsage([&] { return client::BucketSettingsOf(arguments.blobs); }), arguments.database,
          arguments.secret};
}

int CoordinatorCommand(client::CoordinatorOptions options, const client::RemoteArguments& remote,
                       const EngineArguments& engines) {
  if (options.no_auth) RequireLoopback(Address::FromEndpoint(options.listen));
  if (options.no_auth && !options.http.empty())
    RequireLoopback(Address::FromHostAndPort(options.http));
  options.remote = AsUsage([&] { return client::RemoteSettingsOf(remote); });
  options.engines = EnginesOf(engines);
  options.store = StoreOrDefault(options.store);
  const DeferredInterrupts deferred;
  if (const auto refusal = RefusalOf([&] { client::RunCoordinator(options, TakeInterrupt); }))
    throw UsageError(refusal->what());
  return kSuccess;
}

int WorkerCommand(const WorkerArguments& arguments) {
  WorkerOptions options = OptionsOf(arguments);
  const DeferredInterrupts deferred;
  ReadyFile ready(arguments.ready_file);
  options.set_ready = [&](bool is_ready) { ready.Set(is_ready); };
  client::RunWorkers(options, TakeInterrupt);
  return kSuccess;
}

}  // namespace kiln::cli
