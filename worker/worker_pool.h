#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace kiln {

// The subcommand of `kiln` that a pool starts, with an endpoint, a name and its own process id.
inline constexpr const char* kWorkerSubcommand = "worker-process";

// Keeps a number of worker processes alive. They die with the thread that started them.
class WorkerPool {
 public:
  struct Loss {
    std::string worker;
    std::string cause;
  };

  // `program` is the `kiln` command.
  WorkerPool(std::filesystem::path program, std::string endpoint, int size);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool();

  // Replaces the workers that have died. Never blocks.
  std::vector<Loss> Supervise();

  std::vector<std::string> names() const;

 private:
  void Start();

  std::filesystem::path program_;
  std::string endpoint_;
  size_t size_;
  std::map<pid_t, std::string> workers_;
};

}  // namespace kiln
