// Usage: trivial_workers ENDPOINT KEY_FILE COUNT
// Workers of the compiler `trivial`, whose jobs take no time, so that the coordinator sets the
// pace. Each has a connection of its own.

#include <iostream>
#include <thread>
#include <vector>

#include "client/rpc/key_file.h"
#include "compiler/loop/target.h"
#include "protocol/schema/job_batch.h"
#include "protocol/schema/jobs.capnp.h"
#include "protocol/schema/outgoing.h"
#include "protocol/schema/wire.h"

namespace kiln::benchmarks {
namespace {

constexpr uint32_t kKernelsPerModel = 1000;
constexpr size_t kResultBytes = 32;

std::string Do(schema::FromCoordinator::Job::Reader job, std::string_view input) {
  if (job.getKind() != schema::JobKind::PLAN) return std::string(input.substr(0, kResultBytes));
  Draft<schema::Plan> plan;
  auto kernels = plan->initKernels(kKernelsPerModel);
  for (uint32_t i = 0; i < kernels.size(); ++i) kernels.set(i, AsData(Cat(job.getLease(), " ", i)));
  return plan.Bytes();
}

[[noreturn]] void Work(const protocol::Route& route) {
  protocol::Connection connection(route, protocol::PeerName("trivial"));
  while (true) {
    connection.TakeReconnected();
    if (std::optional<std::string> bytes = connection.Receive(std::chrono::milliseconds(500))) {
      const Parsed<schema::FromCoordinator> in(std::move(*bytes));
      if (in->isJob())
        connection.Send(protocol::DoJobs(in->getJob(), std::bind_front(Do, in->getJob())));
    } else {
      protocol::Outgoing<schema::ToCoordinator> out;
      auto capabilities = out->initHeartbeat().initCapabilities();
      capabilities.setCompiler("trivial");
      capabilities.initTargets(1).set(0, std::string(compiler::TargetNamed("host").name));
      connection.Send(out.Bytes());
    }
  }
}

}  // namespace
}  // namespace kiln::benchmarks

int main(int argc, char** argv) try {
  kiln::Require(argc == 4, "give an endpoint, a key file and a number of workers");
  const kiln::client::KeyFile key = kiln::client::ReadKeyFile(argv[2]);
  std::vector<std::jthread> workers(std::stoi(argv[3]));
  for (std::jthread& worker : workers)
    worker =
        std::jthread(kiln::benchmarks::Work, kiln::protocol::Route{argv[1], key.farm_key, key.own});
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
