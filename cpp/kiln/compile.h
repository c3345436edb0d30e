#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <system_error>

#include "kiln/graph.h"

namespace kiln::inline v1 {

struct CompileOptions {
  // Flags for `kiln compile`, such as "--target=x86-64-v3" or "--farm=tcp://farm:7070".
  std::vector<std::string> flags = {};
  // The `kiln` command that does the compiling. By default it is looked up on PATH.
  std::string command = "kiln";
};

namespace detail {

inline Error SystemError(const std::string& what, int number) {
  return Error(what + ": " + std::generic_category().message(number));
}

// A temporary folder, which is removed when this object is destroyed.
struct Scratch {
  Scratch() : path(std::filesystem::temp_directory_path() / "kiln-XXXXXX") {
    if (mkdtemp(path.data()) == nullptr) throw SystemError("cannot make " + path, errno);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path;
};

// Runs a command, and returns what it printed. If it fails, throws an Error with that text. Each of
// `settings` is NAME=VALUE, and is added to the environment.
inline std::string RunCommand(std::vector<std::string> words,
                              std::vector<std::string> settings = {}) {
  const Scratch scratch;
  const std::string log = scratch.path + "/printed";
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  // The first variable of a name is the one that counts.
  std::vector<char*> variables;
  for (std::string& setting : settings) variables.push_back(setting.data());
  for (char** variable = environ; *variable != nullptr; ++variable) variables.push_back(*variable);
  variables.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t pid = 0;
  const int failure =
      posix_spawnp(&pid, pointers[0], &actions, nullptr, pointers.data(), variables.data());
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) throw SystemError("cannot start " + words[0], failure);
  int status = 0;
  while (waitpid(pid, &status, 0) < 0) {
    if (errno != EINTR) throw SystemError("cannot wait for " + words[0], errno);
  }
  std::string message;
  std::getline(std::ifstream(log), message, '\0');
  if (message.ends_with('\n')) message.pop_back();
  if (status == 0) return message;
  throw Error(message.empty() ? words[0] + " ended without a message" : message);
}

}  // namespace detail

// Compiles a .onnx or .onnxtxt file into a bundle, whose name must end in .kiln. Throws Error on
// failure.
inline void Compile(const std::filesystem::path& model, const std::filesystem::path& bundle,
                    const CompileOptions& options = {}) {
  if (bundle.extension() != ".kiln") throw Error(bundle.string() + " does not end in .kiln");
  std::vector<std::string> words = {options.command,  "compile",      "--quiet", "-o",
                                    absolute(bundle), absolute(model)};
  words.insert(words.end(), options.flags.begin(), options.flags.end());
  detail::RunCommand(std::move(words));
}

// Compiles a graph that was built in memory, in the same way.
inline void Compile(const Graph& graph, const std::filesystem::path& bundle,
                    const CompileOptions& options = {}) {
  const detail::Scratch scratch;
  const std::filesystem::path model = scratch.path + "/graph.onnxtxt";
  graph.Save(model);
  Compile(model, bundle, options);
}

}  // namespace kiln::inline v1
