#pragma once

// Questions to a child process, whose crash or hang is then an error like any other.

#include <kj/io.h>
#include <sys/types.h>

#include <chrono>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace kiln::client {

// On the socket, a message is the sizes of its two parts in 64 bits each, and then the parts.
struct Message {
  nlohmann::json fields;
  std::string bytes;
};

// A child whose standard input is a socket to this process. What it prints is kept from the
// terminal. The destructor kills it, along with its own children.
class Conversation {
 public:
  // Starts `command`, whose program is looked for on PATH. Errors call the child `who`. `patience`
  // is how long each answer may take. `variables` are added to its environment, as NAME=VALUE.
  Conversation(std::string who, std::vector<std::string> command,
               std::chrono::duration<double> patience, std::vector<std::string> variables = {});
  Conversation(const Conversation&) = delete;
  Conversation& operator=(const Conversation&) = delete;
  ~Conversation() noexcept;

  // Both throw an unsupported error if the child has ended or is late. Ask does so too if the
  // answer has the field "error".
  void Send(std::string_view bytes);
  Message Ask(const nlohmann::json& fields, std::string_view bytes = "");

 private:
  using Clock = std::chrono::steady_clock;

  void StartClock();
  void Await(int16_t event);
  std::string Receive(size_t size);
  // Ends the child if it is still there, and returns its status.
  int Stop();
  [[noreturn]] void Fail();

  std::string who_;
  std::chrono::duration<double> patience_;
  Clock::time_point deadline_;
  kj::AutoCloseFd socket_;
  kj::AutoCloseFd printed_;
  pid_t child_ = 0;
  int status_ = 0;
};

// The child's side. It answers each message with what `answer` returns or throws, and ends the
// process once the parent has gone.
[[noreturn]] void AnswerParent(const std::function<nlohmann::json(Message)>& answer);

}  // namespace kiln::client
