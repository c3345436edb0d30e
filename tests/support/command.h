#pragma once

// Runs the `kiln` command as users do.

#include <gtest/gtest.h>
#include <sys/types.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <string>

#include "tests/support/harness.h"

namespace kiln::tests {

using Json = nlohmann::json;

std::string Contents(const std::filesystem::path& path);

// How a process ended, and what it wrote to stdout and stderr.
struct Ended {
  int status;  // The exit status, or the negated number of the signal that killed it.
  std::string output;
};

// A fixture that gives each test its own folder to run commands in.
class Command : public testing::Test {
 protected:
  // Kills the processes that are still running.
  void TearDown() override;

  // Starts the program in the test's folder, which also holds the default store, and returns
  // without waiting. A shell interprets `arguments`.
  pid_t Start(const std::string& arguments, const std::string& program = "tools/kiln");
  std::string OutputOf(pid_t pid) const;
  Ended Wait(pid_t pid);
  Ended Stop(pid_t pid, int signal);
  // Runs `kiln` to completion, expects it to exit with `status`, and returns its output.
  std::string Expect(int status, const std::string& arguments);
  // Runs `kiln compile`, expects it to exit with `status`, and returns its report.
  Json Compile(const std::string& arguments, int status = 0);

  // Writes NAME.onnxtxt: a MatMul with a 2x2 matrix of `weights`, a Softmax, and the operator
  // `last`.
  void Model(const std::string& name, const std::string& weights = "1, 2, 3, 4",
             const std::string& last = "Relu");
  // Writes a model that is slow to compile: 40 MatMuls, each with its own width and so its own
  // kernel.
  void SlowModel(const std::string& name, int first_width);
  // Writes a model whose weights span several chunks and need a transpose to be packed.
  void LargeModel(const std::string& name, int bias);

  // Waits until a worker of the command has started a job, which shows in a thread's name, and
  // returns the worker's pid. Throws if the command ends first.
  static pid_t BusyWorkerOf(pid_t command);

  std::filesystem::path folder_ = FreshFolder();

 private:
  std::set<pid_t> running_;
};

}  // namespace kiln::tests
