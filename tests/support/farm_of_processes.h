#pragma once

#include "tests/support/command.h"

namespace kiln::tests {

// A fixture that runs a coordinator, workers and clients as separate processes on loopback. It
// creates two keys: `ci` for a submitter of the team `vision`, and `host` for workers.
class FarmOfProcesses : public Command {
 protected:
  void SetUp() override;

  // Waits until the process has printed `text`. Throws after about a minute.
  void Await(pid_t pid, const std::string& text);
  // Starts a coordinator and waits until it listens. The first takes a free port, and later ones
  // reuse it.
  pid_t StartCoordinator(const std::string& flags = "--store store");
  pid_t StartWorker(const std::string& flags = "-j 1");
  // Returns the flags that connect to the farm with the named key.
  std::string As(const std::string& key) const;

  // Runs `kiln submit` and returns the id of the build.
  std::string Submit(const std::string& arguments);
  Json Status(const std::string& id = "");
  // Runs `kiln wait`, which writes the bundles to the folder `out`, and returns its report.
  Json WaitFor(const std::string& id, int status = 0);
  // Expects the model's bundle in `out` to be identical to one that is compiled locally.
  void ExpectAsLocal(const std::string& name);

  // Writes a model that takes many seconds and hundreds of megabytes to plan.
  void HugeGraph(const std::string& name);

  std::string endpoint_ = "tcp://127.0.0.1:0";
};

}  // namespace kiln::tests
