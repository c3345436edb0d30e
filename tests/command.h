#pragma once

// Runs the `kiln` command as users do.

#include <gtest/gtest.h>
#include <sys/types.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <string>

#include "tests/harness.h"

namespace kiln {

using Json = nlohmann::json;

std::string Contents(const std::filesystem::path& path);

struct Ended {
  int status;  // Minus the signal, if one ended it.
  std::string output;
};

class Command : public testing::Test {
 protected:
  // Ends what is still running.
  void TearDown() override;

  // Runs in the test's folder, which holds the default store too.
  pid_t Start(const std::string& arguments, const std::string& program = "tools/kiln");
  std::string OutputOf(pid_t pid) const;
  Ended Wait(pid_t pid);
  Ended Stop(pid_t pid, int signal);
  std::string Expect(int status, const std::string& arguments);
  // The report.
  Json Compile(const std::string& arguments, int status = 0);

  void Model(const std::string& name, const std::string& weights = "1, 2, 3, 4",
             const std::string& last = "Relu");
  // Each layer has a width, and so a kernel, of its own.
  void SlowModel(const std::string& name, int first_width);
  // Its weights are several chunks, and packing them takes a transpose.
  void LargeModel(const std::string& name, int bias);

  // Waits until a worker of the command has started on a job, which takes a thread of its own.
  static pid_t BusyWorkerOf(pid_t command);

  std::filesystem::path folder_ = FreshFolder();

 private:
  std::set<pid_t> running_;
};

}  // namespace kiln
