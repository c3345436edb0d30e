#include "tests/support/farm_of_processes.h"

#include <thread>

namespace kiln::tests {

void FarmOfProcesses::SetUp() {
  Expect(0, "keys create ci --role submitter --team vision --store store");
  Expect(0, "keys create host --role worker --store store");
}

void FarmOfProcesses::Await(pid_t pid, const std::string& text) {
  for (int tries = 0; OutputOf(pid).find(text) == std::string::npos;
       std::this_thread::sleep_for(std::chrono::milliseconds(10)))
    if (++tries > 6000) throw std::runtime_error("no '" + text + "' in: " + OutputOf(pid));
}

pid_t FarmOfProcesses::StartCoordinator(const std::string& flags) {
  const pid_t pid = Start(Cat("coordinator --listen ", endpoint_, " ", flags));
  Await(pid, "\"listening\"");
  const std::string log = OutputOf(pid);
  const size_t start = log.find("tcp://");
  endpoint_ = log.substr(start, log.find('"', start) - start);
  return pid;
}

pid_t FarmOfProcesses::StartWorker(const std::string& flags) {
  return Start("worker" + As("host") + flags);
}

std::string FarmOfProcesses::As(const std::string& key) const {
  return Cat(" --farm ", endpoint_, " --key ", key, ".key ");
}

std::string FarmOfProcesses::Submit(const std::string& arguments) {
  return Expect(0, "submit -q" + As("ci") + arguments).substr(0, 16);
}

Json FarmOfProcesses::Status(const std::string& id) {
  return Json::parse(Expect(0, "status --json" + As("ci") + id));
}

Json FarmOfProcesses::WaitFor(const std::string& id, int status) {
  Expect(status, "wait -o out --report report.json --timeout 5m" + As("ci") + id);
  return Json::parse(Contents(folder_ / "report.json"));
}

void FarmOfProcesses::ExpectAsLocal(const std::string& name) {
  Compile(name + ".onnxtxt -o local.kiln");
  EXPECT_TRUE(Contents(folder_ / "local.kiln") ==
              Contents(folder_ / "out" / std::filesystem::path(name + ".kiln").filename()))
      << name;
}

void FarmOfProcesses::HugeGraph(const std::string& name) {
  std::string nodes;
  for (int i = 0; i < 60'000; ++i) nodes += Cat(" v", i + 1, " = Softmax(v", i, ")");
  WriteModel("g (float[2,2] v0) => (float[2,2] v60000) {" + nodes + "}",
             folder_ / (name + ".onnxtxt"));
}

}  // namespace kiln::tests
