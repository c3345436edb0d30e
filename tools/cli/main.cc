// The flags of the `kiln` command. This is the only file that includes CLI11, which is slow to
// compile.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <functional>
#include <iostream>

#include "protocol/message.h"
#include "runtime/cpu.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"
#include "worker/identity.h"
#include "worker/worker_pool.h"
#include "worker/worker_process.h"

namespace kiln {
namespace {

constexpr int kMaxWorkers = 1024;

// A repeatable flag that takes NAME=VALUE.
void AddPairs(CLI::App& command, const std::string& flag, const std::string& form,
              const std::string& help,
              const std::function<bool(const std::string&, const std::string&)>& add) {
  const auto read = [=](const std::vector<std::string>& pairs) {
    for (const std::string& pair : pairs) {
      // Paths hold an equals sign more often than names do, and shapes never do.
      const size_t equals = flag == "--input" ? pair.find('=') : pair.rfind('=');
      if (equals == 0 || equals == std::string::npos)
        throw CLI::ValidationError(flag, "'" + pair + "' is not of the form " + form);
      try {
        Require(add(pair.substr(0, equals), pair.substr(equals + 1)), "'", pair.substr(0, equals),
                "' is given twice");
      } catch (const Error& error) {
        throw CLI::ValidationError(flag, error.what());
      }
    }
  };
  command.add_option_function<std::vector<std::string>>(flag, read, help)
      ->type_name(form)
      ->allow_extra_args(false);
}

void AddShapeFlags(CLI::App& command, InputShapes& shapes) {
  AddPairs(command, "--shape", "NAME=1x3x224x224", "Fix the shape of an input",
           [&shapes](const std::string& name, const std::string& text) {
             return shapes.shapes.emplace(name, ParseShape(text)).second;
           });
  AddPairs(command, "--dim", "NAME=N", "Fix a named dimension",
           [&shapes](const std::string& name, const std::string& text) {
             Require(!text.empty() && text.find_first_not_of("0123456789") == std::string::npos,
                     "'", text, "' is not a size");
             return shapes.dimensions.emplace(name, ParseShape(text)[0]).second;
           });
}

void AddCompilerFlags(CLI::App& command, CompileArguments& arguments) {
  CompileOptions& options = arguments.overrides.options;
  command
      .add_option("INPUT", arguments.inputs,
                  "A .onnx or .onnxtxt file, a folder of them, or a .toml fleet file")
      ->required()
      ->type_name("");
  command
      .add_option("--target", arguments.overrides.targets,
                  "host (the default), x86-64-v2, x86-64-v3 or x86-64-v4; may be repeated")
      ->allow_extra_args(false)
      ->type_name("TARGET");
  AddShapeFlags(command, arguments.overrides.shapes);
  command
      .add_option("--output", options.outputs,
                  "Compute only this value, which may be any in the graph; may be repeated")
      ->allow_extra_args(false)
      ->type_name("NAME");
  command.add_option("-O", options.level, "Optimisation level (default: 2)")
      ->check(CLI::Range(0, kHighestLevel));
  command.add_flag_callback(
      "--no-fuse", [&options] { options.fuse = false; }, "Give each ONNX node a kernel of its own");
  command
      .add_option_function<std::string>(
          "--schedule",
          [&options](const std::string& source) { options.schedule = source == "rules"; },
          "With none, plain scalar loops (default: rules)")
      ->check(CLI::IsMember({"rules", "none"}));
}

void AddFarmFlags(CLI::App& command, CompileArguments& arguments) {
  command
      .add_option("--store", arguments.store,
                  "The cache of kernels (default: kiln in the XDG cache folder)")
      ->type_name("DIR");
  command
      .add_option("-j,--jobs", arguments.workers, "Worker processes (default: one for each CPU)")
      ->check(CLI::Range(1, kMaxWorkers));
}

void AddDiagnosticFlags(CLI::App& command, Overrides& overrides) {
  CLI::App& group = *command.add_option_group("Looking inside");
  Diagnostics& wanted = overrides.options.diagnostics;
  group
      .add_option("--dump", overrides.dump,
                  "Write the launch plan, and each group's graph, loop IR, LLVM IR and assembly")
      ->type_name("DIR");
  const auto print = [&wanted](const std::vector<std::string>& moments) {
    wanted.print_before = std::ranges::count(moments, "before") > 0;
    wanted.print_after = std::ranges::count(moments, "after") > 0;
    wanted.print_changed = std::ranges::count(moments, "changed") > 0;
  };
  CLI::Option* print_ir = group
                              .add_option_function<std::vector<std::string>>(
                                  "--print-ir", print, "Print the graph around each pass")
                              ->check(CLI::IsMember({"before", "after", "changed"}))
                              ->delimiter(',')
                              ->allow_extra_args(false);
  group.add_option("--pass", wanted.pass_filter, "Print only around these passes")
      ->type_name("NAME")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->needs(print_ir);
  group.add_flag("--time-passes", wanted.timing, "Print the time of each pass");
  group.add_flag("--pass-statistics", wanted.statistics, "Print what each pass did");
}

void AddRunFlags(CLI::App& command, RunArguments& arguments) {
  AddPairs(command, "--input", "NAME=FILE.npy", "The data of an input",
           [&arguments](const std::string& name, const std::string& path) {
             return arguments.inputs.emplace(name, path).second;
           });
  command.add_option("--threads", arguments.threads, "Default: one for each CPU")
      ->check(CLI::Range(1, kMaxThreads));
}

CLI::App& AddCommand(CLI::App& app, const std::string& name, const std::string& help,
                     const std::vector<std::string>& examples) {
  return *app.add_subcommand(name, help)
              ->footer("Examples:\n  kiln " + Join(examples, "\n  kiln "));
}

int Main(int argc, char** argv) {
  CLI::App app("Kiln compiles ONNX models into bundles of machine code and weights.", "kiln");
  app.require_subcommand(1);
  app.get_formatter()->enable_footer_formatting(false);
  app.set_version_flag("--version", Cat("kiln, compiler ", CompilerIdentity()));
  app.footer(
      "Examples:\n  kiln compile model.onnx -o model.kiln\n  kiln run model.kiln --input x=x.npy "
      "--output-dir out\n  kiln compile --help\n\n"
      "Exit status: 0 all went well, 1 a model or a check failed, 2 wrong usage, 3 the farm or the "
      "store failed.");
  CompileArguments compiling{.overrides = {.output = "bundles"}, .workers = UsableCpus()};
  RunArguments running;
  const auto add_bundle = [&](CLI::App& command) {
    command.add_option("BUNDLE", running.bundle, "A .kiln file")->required()->type_name("");
  };
  const auto add_seed = [&](CLI::App& command) {
    command.add_option("--seed", running.seed, "For the random data of inputs that are not given");
  };

  CLI::App& compile = AddCommand(
      app, "compile", "Compile models into bundles",
      {"compile model.onnx -o model.kiln", "compile bert.onnx --dim batch=1 --dim sequence=128",
       "compile models/ --target x86-64-v3 --target x86-64-v4 -o bundles",
       "compile fleet.toml -j 16 --report report.json"});
  compile
      .add_option("-o", compiling.overrides.output,
                  "The bundle if it ends in .kiln, or else a folder (default: bundles)")
      ->type_name("PATH");
  AddCompilerFlags(compile, compiling);
  AddFarmFlags(compile, compiling);
  compile.add_option("--report", compiling.report, "Write the result as JSON")
      ->type_name("FILE.json");
  compile.add_flag("-q,--quiet", compiling.quiet, "Print only errors");
  AddDiagnosticFlags(compile, compiling.overrides);

  CLI::App& run =
      AddCommand(app, "run", "Run a bundle, and write output_0.npy, output_1.npy and so on",
                 {"run model.kiln --input image=cat.npy --output-dir out"});
  add_bundle(run);
  AddRunFlags(run, running);
  run.add_option("--output-dir", running.output_folder, "Where the outputs go")
      ->required()
      ->type_name("DIR");

  CLI::App& bench =
      AddCommand(app, "bench", "Time a bundle",
                 {"bench model.kiln --threads 1 --json", "bench model.kiln --profile"});
  add_bundle(bench);
  AddRunFlags(bench, running);
  AddShapeFlags(bench, running.sizes);
  add_seed(bench);
  bench.add_option("--runs", running.runs, "Default: at least 10, and about a second")
      ->check(CLI::Range(1, 1'000'000));
  bench.add_flag("--json", running.json, "Print JSON");
  bench.add_flag("--profile", running.profile, "Add the time of each kernel");

  CLI::App& check =
      AddCommand(app, "check", "Compile, run, and compare with the reference evaluator",
                 {"check model.onnx", "check bert.onnx --input input_ids=ids.npy --no-fuse"});
  AddCompilerFlags(check, compiling);
  AddFarmFlags(check, compiling);
  AddRunFlags(check, running);
  add_seed(check);

  CLI::App& inspect =
      AddCommand(app, "inspect", "Show a bundle's target, inputs, outputs, kernels and launch plan",
                 {"inspect model.kiln"});
  add_bundle(inspect);

  std::filesystem::path picture;
  CLI::App& explain = AddCommand(
      app, "explain", "List a model's fusion groups, why each ends where it does, and their keys",
      {"explain model.onnx", "explain model.onnx --svg groups.svg"});
  AddCompilerFlags(explain, compiling);
  explain.add_option("--svg", picture, "Draw them instead")->type_name("FILE.svg");
  // Scripts give every command the same flags.
  explain.add_option("--store", compiling.store)->group("");

  bool markdown = false;
  CLI::App& ops = AddCommand(app, "ops", "List the supported ONNX operators", {"ops"});
  ops.add_flag("--markdown", markdown, "As the table of the docs");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kSuccess : kWrongUsage;
  }
  compiling.overrides.options.listings = !compiling.overrides.dump.empty();
  if (compile) return CompileCommand(compiling);
  if (check) return CheckCommand(compiling, running);
  if (explain) return ExplainCommand(compiling, picture);
  if (ops) return OpsCommand(markdown);
  if (run) return RunCommand(running);
  return bench ? BenchCommand(running) : InspectCommand(running.bundle);
}

int Fail(int status, const char* message) {
  std::cerr << "kiln: " << Printable(message) << "\n";
  return status;
}

}  // namespace
}  // namespace kiln

int main(int argc, char** argv) try {
  // Past a limit on file size, a write should fail with a message.
  (void)std::signal(SIGXFSZ, SIG_IGN);
  if (argc == 5 && std::string_view(argv[1]) == kiln::kWorkerSubcommand)
    kiln::RunWorkerProcess(argv[2], argv[3], std::stoi(argv[4]));
  return kiln::Main(argc, argv);
} catch (const kiln::Interrupted& interrupted) {
  // Dying of the signal tells a shell to stop its script too.
  (void)std::raise(interrupted.signal);
  return 128 + interrupted.signal;
} catch (const kiln::UsageError& error) {
  return kiln::Fail(kiln::kWrongUsage, error.what());
} catch (...) {
  return kiln::Fail(kiln::kModelFailed, kiln::CurrentError().what());
}
