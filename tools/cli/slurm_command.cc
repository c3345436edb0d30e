// `kiln cluster slurm`.

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>
#include <iostream>

#include "base/atomic_file.h"
#include "base/temporary_folder.h"
#include "protocol/signing/key_source.h"
#include "tools/cli/commands.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

// Slurm may send a signal up to kSignalSlack earlier than it was asked to, and cannot be asked for
// more notice than kLongestNotice.
constexpr client::Seconds kSignalSlack(60);
constexpr client::Seconds kLongestNotice(65535);
// What a worker process needs besides its job: its program, and what a job takes between two looks
// at its memory.
constexpr uint64_t kWorkerOverheadMebibytes = 256;

std::string ShellWord(std::string_view text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return word + "'";
}

// Returns the #SBATCH line for an option. sbatch parses these lines itself: within double quotes a
// backslash escapes, and nothing is expanded.
std::string Directive(const std::string& option) {
  const size_t equals = std::min(option.find('='), option.size());
  const std::string name = option.substr(0, equals);
  Require(name.size() > 2 && name.starts_with("--") &&
              name.find_first_not_of("abcdefghijklmnopqrstuvwxyz-") == std::string::npos,
          "--sbatch takes one long option, as in --sbatch=--mem=64G, not '", option, "'");
  Require(option.find_first_of("\r\n") == std::string::npos, "the value of sbatch's ", name,
          " has a line break");
  if (equals == option.size()) return Cat("#SBATCH ", name, "\n");
  return Cat("#SBATCH ", name, "=", std::quoted(option.substr(equals + 1)), "\n");
}

// Slurm expands % anywhere in the path, so the folder's are doubled. A backslash would turn all
// expansion off.
std::string LogPattern(const fs::path& folder) {
  Require(fs::is_directory(folder), "--logs: there is no folder ", folder.string());
  std::string pattern;
  for (const char c : fs::canonical(folder).string()) {
    Require(c != '\\', "--logs: Slurm cannot use a folder with a backslash in its path");
    pattern.append(c == '%' ? 2 : 1, c);
  }
  return pattern + "/kiln-%A_%a.log";
}

int64_t RoundedUp(double number) { return static_cast<int64_t>(std::ceil(number)); }

// sbatch refuses more than one of its three ways to ask for memory.
bool AsksForMemory(const std::string& option) {
  return option.starts_with("--mem=") || option.starts_with("--mem-per-");
}

// Returns enough for every worker process to reach its limit, or the default limit if it has none.
uint64_t MebibytesFor(const WorkerArguments& worker) {
  const uint64_t bytes = worker.job_memory > 0 ? worker.job_memory : WorkerArguments().job_memory;
  return worker.farm.workers * (((bytes - 1) >> 20) + 1 + kWorkerOverheadMebibytes);
}

std::vector<std::string> OptionsOf(const SlurmArguments& job) {
  Require(job.drain <= kLongestNotice, "--drain is at most 18h");
  Require(job.time > job.drain + kSignalSlack,
          "--time must be more than a minute longer than --drain, or the workers get no job");
  std::vector<std::string> options = {"--job-name=kiln",
                                      Cat("--array=0-", job.workers - 1),
                                      "--nodes=1",
                                      "--ntasks=1",
                                      Cat("--cpus-per-task=", job.worker.farm.workers),
                                      Cat("--time=", RoundedUp(job.time.count() / 60)),
                                      Cat("--signal=B:TERM@", RoundedUp(job.drain.count())),
                                      "--output=" + LogPattern(job.logs)};
  if (std::ranges::none_of(job.options, AsksForMemory))
    options.push_back(Cat("--mem=", MebibytesFor(job.worker), "M"));
  if (!job.partition.empty()) options.push_back("--partition=" + job.partition);
  if (!job.account.empty()) options.push_back("--account=" + job.account);
  if (job.measure) options.emplace_back("--exclusive");
  options.insert(options.end(), job.options.begin(), job.options.end());
  return options;
}

std::vector<std::string> WorkerFlagsOf(const SlurmArguments& job) {
  const WorkerArguments& worker = job.worker;
  Require(worker.farm.no_auth || protocol::IsKeyPath(worker.farm.key),
          "a script must not hold a key, so --key must name a file that the nodes can read");
  std::vector<std::string> flags = {
      "--farm=" + worker.farm.endpoint,
      worker.farm.no_auth ? "--no-auth" : "--key=" + fs::absolute(worker.farm.key).string(),
      Cat("--jobs=", worker.farm.workers), Cat("--idle=", RoundedUp(worker.idle->count()), "s"),
      Cat("--job-memory=", worker.job_memory)};
  for (const std::string& target : worker.targets) flags.push_back("--target=" + target);
  if (!job.measure) flags.emplace_back("--no-measure");
  return flags;
}

std::string ScriptOf(const SlurmArguments& job) {
  std::string script = "#!/bin/sh\n";
  for (const std::string& option : OptionsOf(job)) script += Directive(option);
  const fs::path program = job.program.empty() ? fs::read_symlink("/proc/self/exe") : job.program;
  // With exec, the signal for the script reaches the worker.
  script += Cat("\nexec ",
                ShellWord((program.has_parent_path() ? fs::absolute(program) : program).string()),
                " worker");
  for (const std::string& flag : WorkerFlagsOf(job)) script += " \\\n  " + ShellWord(flag);
  return script + "\n";
}

// Runs sbatch, which itself prints the job's id or the reason for refusing it.
void Submit(const std::string& script) {
  const TemporaryFolder folder;
  std::array<std::string, 3> words = {"sbatch", "--parsable", folder.path() / "kiln-workers"};
  WriteFile(words[2], script);
  const std::array<char*, 4> pointers = {words[0].data(), words[1].data(), words[2].data()};
  pid_t pid = 0;
  errno = posix_spawnp(&pid, pointers[0], nullptr, nullptr, pointers.data(), environ);
  if (errno != 0) throw Transient("cannot start sbatch: ", ErrnoText());
  int status = 0;
  if (waitpid(pid, &status, 0) < 0 || status != 0) throw Transient("sbatch did not take the job");
}

}  // namespace

int SlurmCommand(const SlurmArguments& arguments) {
  // Read the key now, so that a bad one is reported here and not in every worker's log.
  SettingsOf(arguments.worker.farm);
  const std::string script = AsUsage([&] { return ScriptOf(arguments); });
  if (arguments.print) {
    std::cout << script;
  } else {
    Submit(script);
  }
  return kSuccess;
}

}  // namespace kiln::cli
