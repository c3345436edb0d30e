#pragma once

#include "tests/command.h"

namespace kiln {

// A coordinator, workers and clients as separate processes, on loopback and with keys: `ci`, of the
// team `vision`, and `host`.
class FarmOfProcesses : public Command {
 protected:
  void SetUp() override;

  // Until the process has printed the text.
  void Await(pid_t pid, const std::string& text);
  // After the first, on the same port.
  pid_t StartCoordinator(const std::string& flags = "--store store");
  pid_t StartWorker(const std::string& flags = "-j 1");
  // The flags that reach the farm with a key.
  std::string As(const std::string& key) const;

  std::string Submit(const std::string& arguments);
  Json Status(const std::string& id = "");
  Json WaitFor(const std::string& id, int status = 0);
  void ExpectAsLocal(const std::string& name);

  // Planning it takes many seconds, and hundreds of megabytes.
  void HugeGraph(const std::string& name);

  std::string endpoint_ = "tcp://127.0.0.1:0";
};

}  // namespace kiln
