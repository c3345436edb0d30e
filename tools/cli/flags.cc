// The parser of the command line, and the flags of the commands that talk to a farm.

#include "tools/cli/flags.h"

#include <cmath>
#include <limits>

#include "base/digest.h"
#include "base/system.h"
#include "client/local/capabilities.h"

namespace kiln::cli {
namespace {

using client::BuildOptions;
using client::Seconds;

namespace fs = std::filesystem;

constexpr int kMaxWorkers = 1024;
constexpr double kLongestSeconds = 10 * 365 * 86400.0;

// Adds a flag whose value is a number and perhaps a unit. CLI11 checks that form. Its own product
// of the two keeps only six digits, which would make 160MiB 167,772,000 bytes.
CLI::Option* AddAmount(CLI::App& command, const std::string& flag,
                       const std::map<std::string, double>& units, std::function<void(double)> set,
                       const std::string& help) {
  const auto take = [units, set = std::move(set)](const std::string& given) {
    const std::string text = CLI::detail::to_lower(CLI::detail::trim_copy(given));
    const size_t split = text.find_last_not_of("abcdefghijklmnopqrstuvwxyz") + 1;
    double number = 1;
    if (split > 0) CLI::detail::lexical_cast(CLI::detail::trim_copy(text.substr(0, split)), number);
    set(split < text.size() ? number * units.at(text.substr(split)) : number);
  };
  return command.add_option_function<std::string>(flag, take, help)
      ->check(CLI::AsNumberWithUnit(units).description(""));
}

template <typename Enum>
std::map<std::string, Enum> Names(Enum last) {
  std::map<std::string, Enum> names;
  for (uint16_t i = 0; i <= static_cast<uint16_t>(last); ++i)
    names[protocol::NameOf(static_cast<Enum>(i))] = static_cast<Enum>(i);
  return names;
}

template <typename Enum>
CLI::Option* AddChoice(CLI::App& command, const std::string& flag, Enum& value, Enum last,
                       const std::string& help) {
  const std::map<std::string, Enum> names = Names(last);
  return command
      .add_option_function<std::string>(
          flag, [&value, names](const std::string& name) { value = names.at(name); }, help)
      ->check(CLI::IsMember(names));
}

CLI::Validator IsName(const std::string& what) {
  return Checked([what](const std::string& text) { protocol::PlainName(text, what); });
}

CLI::Option* AddId(CLI::App& command, std::string& id) {
  return command.add_option("ID", id, "As kiln submit printed it")
      ->type_name("")
      ->check(IsName("a build"));
}

void AddBuildCommands(CommandLine& command_line) {
  CompileArguments& arguments = command_line.compiling;
  auto& id = command_line.Value<std::string>();
  CLI::App& submit =
      AddFarmCommand(command_line,
                     {"submit",
                      "Leave a build with a farm, and print its id",
                      {"submit fleet.toml --farm tcp://farm:7070",
                       "submit --only-failed 5f0c2e9d41b7a863 --farm tcp://farm:7070"}},
                     [&] { return SubmitCommand(arguments, id); });
  AddCompilerFlags(submit, arguments).required(false);
  AddBuildFlags(submit, arguments.build, "normal");
  submit
      .add_option("--only-failed", id,
                  "Only the models that failed in this build: as it had them, or read anew if "
                  "INPUT is given")
      ->type_name("ID")
      ->check(IsName("a build"));
  AddTimeoutFlag(submit, arguments.farm);
  submit.add_flag("-q,--quiet", arguments.reporting.quiet, "Print only the id and errors");

  auto& json = command_line.Value<bool>();
  CLI::App& status =
      AddFarmCommand(command_line,
                     {"status",
                      "Show a build and its failures, or all builds and workers",
                      {"status --farm tcp://farm:7070", "status 5f0c2e9d41b7a863 --json"}},
                     [&] { return StatusCommand(arguments.farm, id, json); });
  AddId(status, id);
  status.add_flag("--json", json, "Print JSON");

  CLI::App& wait =
      command_line.Add({"wait",
                        "Wait for a build, and download its bundles",
                        {"wait 5f0c2e9d41b7a863 -o bundles --timeout 8h --farm tcp://farm:7070"}},
                       [&] { return WaitCommand(arguments, id); });
  AddId(wait, id)->required();
  CLI::Option* output = wait.add_option("-o", arguments.overrides.output,
                                        "The folder for the bundles (default: download none)")
                            ->type_name("DIR");
  AddSharedWeightsFlag(wait, arguments.build.shared_weights)->needs(output);
  AddFarmFlags(wait, arguments.farm, true);
  AddWaitingFlags(wait, arguments);

  auto& forget = command_line.Value<bool>();
  CLI::App& cancel = AddFarmCommand(
      command_line,
      {"cancel", "Stop a build; the models that are done stay", {"cancel 5f0c2e9d41b7a863"}},
      [&] { return CancelCommand(arguments.farm, id, forget); });
  AddId(cancel, id)->required();
  cancel.add_flag("--forget", forget, "Drop it too, so that its weights can be collected");

  auto& file = command_line.Value<fs::path>();
  CLI::App& trace = AddFarmCommand(command_line,
                                   {"trace",
                                    "Write a build's jobs as a trace for Perfetto",
                                    {"trace 5f0c2e9d41b7a863 -o trace.json"}},
                                   [&] { return TraceCommand(arguments.farm, id, file); });
  AddId(trace, id)->required();
  trace.add_option("-o", file, "The trace")->required()->type_name("FILE.json");

  command_line
      .Add({"replay", "Run a failed job again, in this process", {"replay bundles/model.repro"}},
           [&] { return ReplayCommand(file); })
      .add_option("FILE", file, "A .repro file")
      ->required()
      ->type_name("");
}

CLI::App& AddKeyCommands(CommandLine& command_line) {
  const FarmArguments& farm = command_line.compiling.farm;
  CLI::App& keys =
      command_line.Add({"keys",
                        "Make, list and revoke a farm's keys",
                        {"keys create ci --role submitter --team vision --store /var/lib/kiln"}},
                       nullptr);
  auto& name = command_line.Value<std::string>();
  auto& role = command_line.Value<schema::Role>();
  auto& file = command_line.Value<fs::path>();
  auto& trusting = command_line.Value<std::vector<std::string>>();
  CLI::App& create = AddFarmCommand(
      command_line,
      {"create",
       "Make a key, and write its file",
       {"keys create host1 --role worker -o host1.key"}},
      [&] { return CreateKeyCommand(farm, name, role, trusting, file); }, &keys);
  AddChoice(create, "--role", role, schema::Role::ADMIN, "What it may do")->required();
  create
      .add_option("--trusted-by", trusting,
                  "Its workers may see this team's weights, to run its checks; may be repeated")
      ->allow_extra_args(false)
      ->type_name("TEAM")
      ->check(IsName("a team"));
  create.add_option("-o", file, "The key file (default: NAME.key)")->type_name("FILE");
  auto& json = command_line.Value<bool>();
  AddFarmCommand(
      command_line, {"list", "List the keys", {"keys list"}},
      [&] { return ListKeysCommand(farm, json); }, &keys)
      .add_flag("--json", json, "Print JSON");
  CLI::App& revoke = AddFarmCommand(
      command_line, {"revoke", "Refuse a key from now on", {"keys revoke host1"}},
      [&] { return RevokeKeyCommand(farm, name); }, &keys);
  for (CLI::App* command : {&create, &revoke})
    command->add_option("NAME", name, "Of the key")
        ->required()
        ->type_name("")
        ->check(IsName("a key"));
  return keys;
}

void AddBackupCommands(CommandLine& command_line, CLI::App& store) {
  FarmArguments& farm = command_line.compiling.farm;
  auto& backups = command_line.Value<fs::path>();
  auto& keep = command_line.Value(2);
  CLI::App& backup = command_line.Add(
      {"backup",
       "Add the store's present state to a folder of backups",
       {"store backup /mnt/backups --keep 7 --store /var/lib/kiln"}},
      [&] { return BackupCommand(farm, backups, keep); }, &store);
  backup.add_option("--keep", keep, "How many whole backups the folder keeps (default: 2)")
      ->check(CLI::Range(1, 10'000));
  auto& verify = command_line.Value<bool>();
  auto& json = command_line.Value<bool>();
  CLI::App& list = command_line.Add(
      {"backups", "List the backups in a folder", {"store backups /mnt/backups --verify"}},
      [&] { return ListBackupsCommand(backups, verify, json); }, &store);
  list.add_flag("--verify", verify, "Read all their files");
  list.add_flag("--json", json, "Print JSON");
  auto& id = command_line.Value<std::optional<uint32_t>>();
  CLI::App& restore = command_line.Add(
      {"restore",
       "Make a new store of a backup",
       {"store restore /mnt/backups --store /var/lib/kiln"}},
      [&] { return RestoreCommand(farm, backups, id); }, &store);
  restore.add_option("--id", id, "The backup, from kiln store backups (default: the latest)");
  for (CLI::App* command : {&backup, &list, &restore})
    command->add_option("BACKUPS", backups, "The folder of backups")->required()->type_name("");
  for (CLI::App* command : {&backup, &restore}) AddStoreFlag(*command, farm.store);
}

void AddMove(CommandLine& command_line, CLI::App& store) {
  auto& from = command_line.Value<std::filesystem::path>();
  auto& to = command_line.Value<std::filesystem::path>();
  auto& engines = command_line.Value<EngineArguments>();
  CLI::App& move = command_line.Add(
      {"move",
       "Copy a whole store from a folder to PostgreSQL and S3, or back",
       {"store move --from /var/lib/kiln --blobs s3://models/kiln --database "
        "postgresql://kiln@db/kiln --farm-secret farm.secret",
        "store move --to /var/lib/kiln --blobs s3://models/kiln --database "
        "postgresql://kiln@db/kiln --farm-secret farm.secret"}},
      [&] { return MoveStoreCommand(from, to, engines); }, &store);
  move.add_option("--from", from, "The store to copy, which stays as it is")->type_name("DIR");
  move.add_option("--to", to, "The folder for the new store")->type_name("DIR");
  AddEngineFlags(move, engines);
}

CLI::App& AddStoreCommands(CommandLine& command_line) {
  FarmArguments& farm = command_line.compiling.farm;
  CLI::App& store = command_line.Add({"store",
                                      "Look after a store, also while a coordinator has it",
                                      {"store stats", "store gc --limit 10GB"}},
                                     nullptr);
  auto& json = command_line.Value<bool>();
  AddFarmCommand(
      command_line, {"stats", "Show its size, by team", {"store stats --json"}},
      [&] { return StoreStatsCommand(farm, json); }, &store)
      .add_flag("--json", json, "Print JSON");
  AddFarmCommand(
      command_line,
      {"verify", "Check and repair all of it, and say what is lost", {"store verify"}},
      [&] { return VerifyCommand(farm); }, &store);
  AddFarmCommand(
      command_line, {"log", "Show who changed tags, keys and limits", {"store log --json"}},
      [&] { return ChangesCommand(farm, json); }, &store)
      .add_flag("--json", json, "Print JSON");

  auto& bytes = command_line.Value(std::numeric_limits<uint64_t>::max());
  AddSize(AddFarmCommand(
              command_line,
              {"gc",
               "Remove the least recently used entries until the limits hold",
               {"store gc", "store gc --limit 10GB"}},
              [&] { return CollectCommand(farm, bytes); }, &store),
          "--limit", bytes, "A lower limit, for this once");
  AddSize(AddFarmCommand(
              command_line,
              {"limit",
               "Set the size limit, or with --team a quota",
               {"store limit 2TB", "store limit 200GB --team vision"}},
              [&] { return LimitCommand(farm, bytes); }, &store),
          "SIZE", bytes, "0 for none")
      ->required();

  auto& key = command_line.Value<std::string>();
  AddFarmCommand(
      command_line,
      {"purge",
       "Remove what the workers with one key supplied, and build it again",
       {"store purge host1"}},
      [&] { return PurgeCommand(farm, key); }, &store)
      .add_option("KEY", key, "The name of the key")
      ->required()
      ->type_name("");

  AddBackupCommands(command_line, store);
  AddMove(command_line, store);
  return store;
}

}  // namespace

CLI::Validator Checked(const std::function<void(const std::string&)>& check) {
  return {[check](const std::string& text) -> std::string {
            try {
              check(text);
              return "";
            } catch (const Error& error) {
              return error.what();
            }
          },
          ""};
}

void AddDuration(CLI::App& command, const std::string& flag, std::function<void(Seconds)> set,
                 double least, const std::string& help) {
  const std::map<std::string, double> units = {{"ms", 1e-3}, {"s", 1},    {"m", 60},
                                               {"min", 60},  {"h", 3600}, {"d", 86400}};
  const auto take = [=, set = std::move(set)](double seconds) {
    if (!(seconds >= least && seconds <= kLongestSeconds))
      throw CLI::ValidationError(flag, Cat("it must be from ", least, " s to ten years"));
    set(Seconds(seconds));
  };
  AddAmount(command, flag, units, take, help)->type_name("90s|20m|8h|7d");
}

CLI::Option* AddSize(CLI::App& command, const std::string& flag, uint64_t& bytes,
                     const std::string& help) {
  const std::map<std::string, double> units = {{"b", 1},        {"kb", 1e3},     {"mb", 1e6},
                                               {"gb", 1e9},     {"tb", 1e12},    {"kib", 0x1p10},
                                               {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  const auto set = [=, &bytes](double size) {
    if (!(size >= 0 && size < 0x1p62)) throw CLI::ValidationError(flag, "it is not a size");
    bytes = std::llround(size);
  };
  return AddAmount(command, flag, units, set, help)->type_name("500MB|1.5TB|8GiB");
}

CLI::Option* AddStoreFlag(CLI::App& command, fs::path& store) {
  return command
      .add_option("--store", store,
                  "The folder of the store (default: kiln in the XDG cache folder)")
      ->type_name("DIR");
}

CLI::Option* AddRouteFlags(CLI::App& command, FarmArguments& arguments) {
  CLI::Option* farm =
      command
          .add_option("--farm", arguments.endpoint,
                      "The coordinator, or several with commas between them")
          ->type_name("tcp://HOST:PORT")
          ->check(Checked([](const std::string& text) { protocol::Address::FromEndpoints(text); }));
  command.add_option("--key", arguments.key, "The key for that farm, from kiln keys create")
      ->type_name("FILE")
      ->envname("KILN_KEY");
  command.add_flag("--no-auth", arguments.no_auth,
                   "For a farm on a loopback address that checks no keys");
  return farm;
}

void AddJobsFlag(CLI::App& command, int& workers, const std::string& help) {
  command.add_option("-j,--jobs", workers, help)->check(CLI::Range(1, kMaxWorkers));
}

CLI::App& AddFarmCommand(CommandLine& command_line, const Subcommand& subcommand, Action action,
                         CLI::App* parent) {
  CLI::App& command = command_line.Add(subcommand, std::move(action), parent);
  AddFarmFlags(command, command_line.compiling.farm);
  return command;
}

void AddFarmFlags(CLI::App& command, FarmArguments& arguments, bool brings_workers) {
  CLI::Option* store = AddStoreFlag(command, arguments.store);
  AddRouteFlags(command, arguments)->excludes(store);
  command
      .add_option("--team", arguments.team, "The team to act for, which only an admin may choose")
      ->type_name("NAME")
      ->check(IsName("a team"));
  if (!brings_workers) return;
  AddJobsFlag(command, arguments.workers,
              "Worker processes, when there is no --farm (default: one for each CPU)");
  command.preparse_callback([&arguments](size_t) { arguments.workers = UsableCpus(); });
}

double ShareOf(const std::string& text) {
  double percent = -1;
  const bool read =
      text.ends_with('%') && CLI::detail::lexical_cast(text.substr(0, text.size() - 1), percent);
  Require(read && percent >= 0, "'", text, "' is not a percentage such as 5%");
  return percent / 100;
}

void AddPriorityFlag(CLI::App& command, BuildOptions& options, const std::string& by_default) {
  AddChoice(command, "--priority", options.priority, schema::Priority::HIGH,
            "Each gets 16 times the workers of the one below (default: " + by_default + ")");
  command.parse_complete_callback([&command, &options, by_default] {
    if (command.count("--priority") == 0)
      options.priority = Names(schema::Priority::HIGH).at(by_default);
  });
}

void AddTuningFlag(CLI::App& command, BuildOptions& options) {
  command
      .add_option("--tuning", options.tuning,
                  "Use just this set of tuning records, or none (default: the latest)")
      ->type_name("DIGEST|none")
      ->check(Checked([](const std::string& text) {
        Require(text == protocol::kNoTuning || Digest::FromText(text), "'", text,
                "' is neither none nor the 64 digits of a report's \"tuning\"");
      }));
}

void AddBudgetFlag(CLI::App& command, Seconds& budget) {
  AddDuration(command, "--budget", budget, 1, "How long to search (default: 10m)");
}

void AddBuildFlags(CLI::App& command, BuildOptions& options, const std::string& default_priority) {
  AddPriorityFlag(command, options, default_priority);
  AddTuningFlag(command, options);
  command
      .add_option("--compiler", options.compiler,
                  "Use the workers with this identity (default: that of kiln --version)")
      ->type_name("ID")
      ->check(IsName("a compiler"));
  command
      .add_option_function<std::string>(
          "--audit", [&options](const std::string& text) { options.audit = ShareOf(text); },
          "Compile this share of the cache hits again, and fail if any differs")
      ->type_name("5%")
      ->check(Checked(
          [](const std::string& text) { Require(ShareOf(text) <= 1, "it is at most 100%"); }));
}

void AddReportFlags(CLI::App& command, Reporting& reporting) {
  command.add_option("--report", reporting.report, "Write the result as JSON")
      ->type_name("FILE.json");
  command.add_option("--html", reporting.html, "Draw the result as a page")->type_name("FILE.html");
}

void AddTimeoutFlag(CLI::App& command, FarmArguments& arguments) {
  AddDuration(command, "--timeout", arguments.timeout, 0, "Stop waiting after this, with status 3");
}

void AddWaitingFlags(CLI::App& command, CompileArguments& arguments) {
  AddTimeoutFlag(command, arguments.farm);
  AddReportFlags(command, arguments.reporting);
  command
      .add_option("--trace", arguments.reporting.trace, "Write its jobs as a trace for Perfetto")
      ->type_name("FILE.json");
  command.add_flag("-q,--quiet", arguments.reporting.quiet, "Print only errors");
}

CommandLine::CommandLine()
    : app_("Kiln compiles ONNX models into bundles of machine code and weights.", "kiln") {
  app_.require_subcommand(1);
  app_.get_formatter()->enable_footer_formatting(false);
  app_.set_version_flag("--version", Cat("kiln ", Version(), ", compiler ", client::OwnCompiler()));
  app_.footer(
      "Examples:\n  kiln compile model.onnx -o model.kiln\n  kiln run model.kiln --input x=x.npy "
      "--output-dir out\n  kiln compile --help\n\n"
      "Exit status: 0 all went well, 1 a model or a check failed, 2 wrong usage, 3 the farm or the "
      "store failed.");
}

CLI::App& CommandLine::Add(const Subcommand& subcommand, Action action, CLI::App* parent) {
  CLI::App& command =
      *(parent == nullptr ? app_ : *parent).add_subcommand(subcommand.name, subcommand.help);
  command.footer("Examples:\n  kiln " + Join(subcommand.examples, "\n  kiln "));
  if (!action) return *command.require_subcommand(1);
  return *command.final_callback([this, action = std::move(action)] { chosen_ = action; });
}

int CommandLine::Run(int argc, char** argv) {
  try {
    app_.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app_.exit(error) == 0 ? kSuccess : kWrongUsage;
  }
  return chosen_();
}

int RunCommandLine(int argc, char** argv) {
  CommandLine command_line;
  AddModelCommands(command_line);
  AddWeightCommands(command_line);
  AddBuildCommands(command_line);
  AddServiceCommands(command_line);
  CLI::App& keys = AddKeyCommands(command_line);
  AddSharingCommands(command_line, keys, AddStoreCommands(command_line));
  AddCompletionCommands(command_line);
  return command_line.Run(argc, argv);
}

}  // namespace kiln::cli
