// The flags of the commands that run a farm.

#include "base/system.h"
#include "client/local/capabilities.h"
#include "tools/cli/flags.h"

namespace kiln::cli {
namespace {

constexpr int kSlurmCpus = 4;
constexpr int kLargestArray = 100'000;

void AddCoordinator(CommandLine& command_line) {
  auto& serving = command_line.Value<client::CoordinatorOptions>();
  auto& remote = command_line.Value<client::RemoteArguments>();
  auto& engines = command_line.Value<EngineArguments>();
  CLI::App& coordinator = command_line.Add(
      {"coordinator",
       "Serve a store to clients and workers",
       {"coordinator --store /var/lib/kiln --listen tcp://0.0.0.0:7070 --http 0.0.0.0:9090"}},
      [&] { return CoordinatorCommand(serving, remote, engines); });
  AddStoreFlag(coordinator, serving.store);
  coordinator.add_option("--listen", serving.listen, "With port 0, any that is free")
      ->required()
      ->type_name("tcp://HOST:PORT")
      ->check(Checked([](const std::string& text) { protocol::Address::FromEndpoint(text); }));
  coordinator
      .add_option("--http", serving.http, "Serve the dashboard, /metrics, /health and /ready")
      ->type_name("HOST:PORT")
      ->check(Checked([](const std::string& text) { protocol::Address::FromHostAndPort(text); }));
  coordinator.add_flag("--no-auth", serving.no_auth, "Check no keys; only on a loopback address");
  AddDuration(coordinator, "--keep", serving.keep, 0,
              "How long a finished build is kept (default: 7d)");
  AddDuration(coordinator, "--verify-every", serving.verify_every, 0,
              "How often the whole store is checked, or 0s for never (default: 7d)");
  AddDuration(coordinator, "--job-timeout", serving.job_timeout, 1e-3,
              "How long one try of a job may run (default: 10m)");
  AddDuration(coordinator, "--lease", serving.lease, 2,
              "How long a worker may be silent (default: 20s)");
  coordinator
      .add_option("--tries", serving.tries, "Of a job whose workers die or hang (default: 3)")
      ->check(CLI::Range(1, 100));
  AddDuration(coordinator, "--leader-lease", serving.leader_lease, 2,
              "With --database, how long the leader may be silent (default: 5s)");

  AddEngineFlags(coordinator, engines);
  AddRemoteFlags(coordinator, remote);
}

// Adds the flags that `kiln worker` shares with `kiln cluster`, which passes them on to its
// workers.
void AddWorkerFlags(CLI::App& command, WorkerArguments& working, const std::string& default_idle) {
  AddRouteFlags(command, working.farm)->required();
  command
      .add_option("--target", working.targets, "Take only jobs for this target; may be repeated")
      ->allow_extra_args(false)
      ->type_name("TARGET")
      ->check(Checked([](const std::string& text) { client::ResolveTarget(text); }));
  AddSize(command, "--job-memory", working.job_memory,
          "The most that a job may take, or 0 for no limit (default: 4GiB)");
  AddDuration(command, "--idle", working.idle, 2,
              "Leave after this long without a job (default: " + default_idle + ")");
}

void AddWorker(CommandLine& command_line) {
  auto& working = command_line.Value<WorkerArguments>({.farm = {.workers = UsableCpus()}});
  CLI::App& worker = command_line.Add({"worker",
                                       "Take jobs from a coordinator, until SIGTERM",
                                       {"worker --farm tcp://farm:7070 --key host1.key -j 16"}},
                                      [&] { return WorkerCommand(working); });
  AddWorkerFlags(worker, working, "stay");
  AddJobsFlag(worker, working.farm.workers, "Worker processes (default: one for each CPU)");
  worker
      .add_option("--run", working.runs,
                  "Check and time bundles for this target, for the teams that trust the key; may "
                  "be repeated")
      ->allow_extra_args(false)
      ->type_name("TARGET");
  worker.add_flag("--no-measure", working.no_measure,
                  "Time no candidates for kiln tune, as on a host that others use too");
  worker
      .add_option("--ready-file", working.ready_file,
                  "A file that exists while it is connected and not draining, for a probe")
      ->type_name("FILE");
}

void AddCluster(CommandLine& command_line) {
  const std::vector<std::string> examples = {
      "cluster slurm --workers 50 --farm tcp://farm:7070 --key hosts.key --time 8h",
      "cluster slurm --workers 8 -j 32 --sbatch=--mem=64G --farm tcp://farm:7070 --print"};
  CLI::App& cluster =
      command_line.Add({"cluster", "Start workers on a cluster", examples}, nullptr);
  auto& job = command_line.Value<SlurmArguments>(
      {.worker = {.farm = {.workers = kSlurmCpus}, .idle = std::chrono::minutes(5)}});
  CLI::App& slurm = command_line.Add(
      {"slurm", "Submit workers as a job array, and print its id", examples},
      [&] { return SlurmCommand(job); }, &cluster);
  slurm.add_option("-n,--workers", job.workers, "The size of the array")
      ->required()
      ->check(CLI::Range(1, kLargestArray));
  AddJobsFlag(slurm, job.worker.farm.workers, Cat("The CPUs of each (default: ", kSlurmCpus, ")"));
  AddWorkerFlags(slurm, job.worker, "5m");
  AddDuration(slurm, "--time", job.time, 60, "The wall time (default: 4h)");
  AddDuration(slurm, "--drain", job.drain, 1,
              "Take no more jobs this long before its end (default: 2m)");
  slurm.add_option("--partition", job.partition, "Slurm's partition")->type_name("NAME");
  slurm.add_option("--account", job.account, "Slurm's account")->type_name("NAME");
  slurm.add_option("--sbatch", job.options, "One more option of sbatch; may be repeated")
      ->allow_extra_args(false)
      ->type_name("--OPTION[=VALUE]");
  slurm.add_option("--logs", job.logs, "The folder for the logs (default: this one)")
      ->type_name("DIR");
  slurm.add_option("--kiln", job.program, "The kiln command on the nodes (default: this one)")
      ->type_name("FILE");
  slurm.add_flag("--measure", job.measure, "Take whole nodes, and time candidates for kiln tune");
  slurm.add_flag("--print", job.print, "Print the script, and submit nothing");
}

}  // namespace

void AddEngineFlags(CLI::App& command, EngineArguments& arguments) {
  CLI::App& group = *command.add_option_group("PostgreSQL and S3");
  group.add_option("--blobs", arguments.blobs, "The bucket for weights")
      ->type_name("s3://BUCKET/PREFIX");
  CLI::Option* database = group
                              .add_option("--database", arguments.database,
                                          "The database for records; it needs the other two")
                              ->type_name("postgresql://...");
  group
      .add_option("--farm-secret", arguments.secret,
                  "Random text that encrypts the farm's key there")
      ->type_name("FILE")
      ->needs(database);
}

void AddServiceCommands(CommandLine& command_line) {
  AddCoordinator(command_line);
  AddWorker(command_line);
  AddCluster(command_line);
}

}  // namespace kiln::cli
