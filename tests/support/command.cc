#include "tests/support/command.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

namespace kiln::tests {

namespace fs = std::filesystem;

std::string Contents(const fs::path& path) { return Cat(std::ifstream(path).rdbuf()); }

void Command::TearDown() {
  while (!running_.empty()) Stop(*running_.begin(), SIGKILL);
}

pid_t Command::Start(const std::string& arguments, const std::string& program) {
  const std::string line = Cat("cd ", folder_, " && XDG_CACHE_HOME=$PWD exec ",
                               fs::absolute(program), " ", arguments, " >$$.log 2>&1");
  const pid_t pid = fork();
  if (pid == 0) _exit(execl("/bin/sh", "sh", "-c", line.c_str(), nullptr));
  if (pid < 0) throw std::runtime_error(ErrnoText());
  running_.insert(pid);
  return pid;
}

std::string Command::OutputOf(pid_t pid) const { return Contents(folder_ / Cat(pid, ".log")); }

Ended Command::Wait(pid_t pid) {
  int status = 0;
  waitpid(pid, &status, 0);
  running_.erase(pid);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), OutputOf(pid)};
}

Ended Command::Stop(pid_t pid, int signal) {
  kill(pid, signal);
  return Wait(pid);
}

std::string Command::Expect(int status, const std::string& arguments) {
  const Ended ended = Wait(Start(arguments));
  EXPECT_EQ(ended.status, status) << arguments << "\n" << ended.output;
  return ended.output;
}

Json Command::Compile(const std::string& arguments, int status) {
  Expect(status, "compile --report report.json " + arguments);
  return Json::parse(Contents(folder_ / "report.json"));
}

void Command::Model(const std::string& name, const std::string& weights, const std::string& last) {
  WriteModel("g (float[N,2] x) => (float[N,2] y) <float[2,2] w = {" + weights +
                 "}> { a = MatMul(x, w)  b = Softmax(a)  y = " + last + "(b) }",
             folder_ / (name + ".onnxtxt"));
}

void Command::SlowModel(const std::string& name, int first_width) {
  std::string ports = "float[9,9] x";
  std::string outputs;
  std::string nodes;
  for (int width = first_width; width < first_width + 40; ++width) {
    ports += Cat(", float[9,", width, "] w", width);
    outputs += Cat(outputs.empty() ? "" : ", ", "float[9,", width, "] y", width);
    nodes += Cat(" y", width, " = MatMul(x, w", width, ")");
  }
  WriteModel("g (" + ports + ") => (" + outputs + ") {" + nodes + "}",
             folder_ / (name + ".onnxtxt"));
}

void Command::LargeModel(const std::string& name, int bias) {
  std::string weights = "1";
  for (int i = 1; i < 600'000; ++i) weights += Cat(",", i % 97);
  WriteModel(Cat("g (float[2,600] x) => (float[2,1000] y) <float[1000,600] w = {", weights,
                 "}, float[1] b = {", bias, "}> { y = Gemm<transB=1>(x, w, b) }"),
             folder_ / (name + ".onnxtxt"));
}

pid_t Command::BusyWorkerOf(pid_t command) {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    if (Contents(Cat("/proc/", command, "/status")).find("State:\tZ") != std::string::npos)
      throw std::runtime_error("the command ended before a worker was seen");
    for (const fs::directory_entry& process : fs::directory_iterator("/proc")) {
      if (Contents(process.path() / "status").find(Cat("PPid:\t", command, "\n")) ==
          std::string::npos)
        continue;
      std::error_code ended;
      for (fs::directory_iterator thread(process.path() / "task", ended); thread != end(thread);
           thread.increment(ended)) {
        if (Contents(thread->path() / "comm") == "kiln-job\n")
          return std::stoi(process.path().filename());
      }
    }
  }
}

}  // namespace kiln::tests
