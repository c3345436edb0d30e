#include <algorithm>
#include <chrono>
#include <format>
#include <iostream>
#include <nlohmann/json.hpp>

#include "artifacts/digest.h"
#include "protocol/describe.h"
#include "protocol/message.h"
#include "runtime/cpu.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"
#include "tools/client/profile.h"
#include "tools/client/trials.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kWarmUpRuns = 2;
constexpr size_t kFewestRuns = 10;
constexpr size_t kMostRuns = 10'000;
constexpr std::chrono::seconds kBenchTime(1);
constexpr size_t kLongestOrigin = 90;

double MillisecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// Sorted.
std::vector<double> TimeRuns(Session& session, const std::vector<TensorView>& inputs, size_t runs) {
  for (int i = 0; i < kWarmUpRuns; ++i) session.Run(inputs);
  std::vector<double> times;
  const Clock::time_point end = Clock::now() + kBenchTime;
  while (runs > 0
             ? times.size() < runs
             : times.size() < kFewestRuns || (times.size() < kMostRuns && Clock::now() < end)) {
    const Clock::time_point start = Clock::now();
    session.Run(inputs);
    times.push_back(MillisecondsSince(start));
  }
  std::ranges::sort(times);
  return times;
}

void PrintProfile(const std::vector<KernelProfile>& profile) {
  std::cout << "       ms  GFLOP/s    GB/s  launches  kernel and nodes\n";
  for (const KernelProfile& kernel : profile) {
    std::cout << std::format("{:9.3f} {:8.1f} {:7.1f} {:9}  {}  {}\n", kernel.milliseconds,
                             kernel.RateOf(kernel.operations), kernel.RateOf(kernel.bytes),
                             kernel.launches, Printable(kernel.name),
                             Printable(kernel.origin.substr(0, kLongestOrigin)));
  }
}

}  // namespace

Arrays ReadInputs(const RunArguments& arguments) {
  Arrays arrays;
  for (const auto& [name, path] : arguments.inputs) arrays[name] = ReadNpy(path);
  return arrays;
}

int RunCommand(const RunArguments& arguments) {
  const Bundle bundle(arguments.bundle, true, TrustedKeysOf(arguments.trusted));
  Session session(bundle, {.threads = arguments.threads});
  const Arrays inputs = ReadInputs(arguments);
  for (int i = 0; const TensorView& output : session.Run(ViewsOf(inputs))) {
    const std::filesystem::path path = arguments.output_folder / Cat("output_", i++, ".npy");
    WriteNpy(path, output);
    std::cerr << Printable(Cat(path.string(), "  '", output.name, "' (", output.type, "[",
                               Join(output.shape), "])\n"));
  }
  return kSuccess;
}

int BenchCommand(const RunArguments& arguments) {
  const Bundle bundle(arguments.bundle, true, TrustedKeysOf(arguments.trusted));
  const int threads = arguments.threads > 0 ? arguments.threads : UsableCpus();
  Arrays arrays = ReadInputs(arguments);
  FillInputs(bundle.description().getProgram(), arguments.sizes, 1, arguments.seed, arrays);
  const std::vector<TensorView> inputs = ViewsOf(arrays);
  const std::vector<double> times = [&] {
    Session session(bundle, {.threads = threads});
    return TimeRuns(session, inputs, arguments.runs);
  }();
  const double median = MedianOf(times);
  const std::vector<KernelProfile> profile =
      arguments.profile ? Profile(bundle, inputs, threads) : std::vector<KernelProfile>();
  if (arguments.json) {
    using Json = nlohmann::ordered_json;
    Json json = {{"median_ms", median},
                 {"min_ms", times.front()},
                 {"max_ms", times.back()},
                 {"runs", times.size()},
                 {"threads", threads}};
    for (const KernelProfile& kernel : profile) {
      json["kernels"].push_back({{"name", kernel.name},
                                 {"origin", kernel.origin},
                                 {"launches", kernel.launches},
                                 {"ms", kernel.milliseconds},
                                 {"operations", kernel.operations},
                                 {"bytes", kernel.bytes},
                                 {"gflops", kernel.RateOf(kernel.operations)},
                                 {"gb_per_s", kernel.RateOf(kernel.bytes)}});
    }
    std::cout << json.dump(-1, ' ', false, Json::error_handler_t::replace) << "\n";
    return kSuccess;
  }
  std::cout << std::format("median {:.3f} ms, from {:.3f} to {:.3f} ms, over {} on {}\n", median,
                           times.front(), times.back(), Counted(std::ssize(times), "run"),
                           Counted(threads, "thread"));
  if (arguments.profile) PrintProfile(profile);
  return kSuccess;
}

int InspectCommand(const RunArguments& arguments) {
  const Bundle bundle(arguments.bundle, true, TrustedKeysOf(arguments.trusted));
  const std::string_view seal = bundle.layout().seal;
  const schema::Bundle::Reader description = bundle.description();
  const schema::Program::Reader program = description.getProgram();
  std::ostringstream out;
  out << "format    " << bundle.header().version << "\ntarget    "
      << AsString(description.getTarget().getName()) << "\ncompiler  "
      << AsString(description.getCompiler()) << "\noptions   " << AsString(description.getOptions())
      << "\ntuning    "
      << (description.hasTuning() ? Digest::FromBytes(AsView(description.getTuning())).Hex()
                                  : kNoTuning)
      << "\nsource    " << Digest::FromBytes(bundle.layout().trailer.source()).Hex()
      << "\nsigner    "
      << (seal.empty()
              ? "none"
              : SignerOf(seal) + (arguments.trusted.empty() ? ", not verified" : ", verified"))
      << "\n";
  for (const auto port : program.getInputs())
    out << "input     " << DescribePort(program, port) << "\n";
  for (const auto port : program.getOutputs())
    out << "output    " << DescribePort(program, port) << "\n";
  out << "code      " << bundle.header().code_bytes << " bytes in "
      << Counted(description.getKernels().size(), "kernel") << "\nweights   "
      << bundle.header().weight_bytes << " bytes\nmemory    " << Counted(program.getSlots(), "slot")
      << "\n\nkernels\n";
  for (const auto kernel : description.getKernels()) {
    out << AsString(kernel.getName()) << "  " << kernel.getCodeBytes() << " bytes, schedule "
        << AsString(kernel.getSchedule());
    if (const auto gpu = kernel.getGpu(); kernel.hasGpu()) {
      out << ", " << Counted(gpu.getThreads(), "thread") << ", " << gpu.getRegisters()
          << " registers, " << gpu.getSpillBytes() << " bytes spilled, " << gpu.getSharedBytes()
          << " bytes shared";
    }
    out << "\n";
  }
  out << "\nlaunch plan\n" << DescribeLaunchPlan(description);
  std::cout << Printable(out.str());
  return kSuccess;
}

}  // namespace kiln
