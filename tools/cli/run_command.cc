#include <format>
#include <iostream>
#include <nlohmann/json.hpp>

#include "client/report/inspect.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"

namespace kiln::cli {
namespace {

using client::KernelProfile;

constexpr size_t kLongestOrigin = 90;

client::RunOptions OptionsOf(const RunArguments& arguments) {
  return {arguments.bundle,
          {.trusted = TrustedKeysOf(arguments.trusted),
           .shared_weights = arguments.shared_weights,
           .target = arguments.target},
          arguments.inputs,
          arguments.threads,
          arguments.seed,
          arguments.adapter};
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

int RunCommand(const RunArguments& arguments) {
  int i = 0;
  client::RunBundle(OptionsOf(arguments), [&](const runtime::TensorView& output) {
    const std::filesystem::path path = arguments.output_folder / Cat("output_", i++, ".npy");
    client::WriteNpy(path, output);
    std::cerr << Printable(Cat(path.string(), "  '", output.name, "' (", output.type, "[",
                               Join(output.shape), "])\n"));
  });
  return kSuccess;
}

int BenchCommand(const RunArguments& arguments) {
  const auto [threads, times, median, profile] = client::BenchBundle(
      OptionsOf(arguments), {arguments.sizes, arguments.seed, arguments.runs, arguments.profile});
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
  std::cout << Printable(client::InspectBundle(arguments.bundle, OptionsOf(arguments).opening));
  return kSuccess;
}

}  // namespace kiln::cli
