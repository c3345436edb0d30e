#include "client/check/conversation.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "base/message.h"

namespace kiln::client {
namespace {

using MessageSizes = std::array<uint64_t, 2>;

constexpr off_t kPrintedBytesShown = 400;

// Returns a message as it is sent, up to its bytes.
std::string StartOfMessage(const nlohmann::json& fields, size_t bytes) {
  const std::string text = fields.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  const MessageSizes sizes = {text.size(), bytes};
  return std::string(reinterpret_cast<const char*>(sizes.data()), sizeof(sizes)) + text;
}

Message ReadMessage(const std::function<std::string(size_t)>& read) {
  MessageSizes sizes;
  std::memcpy(sizes.data(), read(sizeof(sizes)).data(), sizeof(sizes));
  Message message;
  message.fields = nlohmann::json::parse(read(sizes[0]));
  message.bytes = read(sizes[1]);
  return message;
}

std::vector<char*> ArgumentsOf(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::string LastLineOf(int file) {
  const off_t start = std::max<off_t>(0, lseek(file, 0, SEEK_END) - kPrintedBytesShown);
  std::string text(kPrintedBytesShown, '\0');
  text.resize(std::max<ssize_t>(0, pread(file, text.data(), text.size(), start)));
  text.erase(text.find_last_not_of("\n ") + 1);
  return text.substr(text.rfind('\n') + 1);
}

}  // namespace

Conversation::Conversation(std::string who, std::vector<std::string> command,
                           std::chrono::duration<double> patience,
                           std::vector<std::string> variables)
    : who_(std::move(who)),
      patience_(patience),
      printed_(memfd_create("kiln-printed", MFD_CLOEXEC)) {
  std::array<int, 2> ends = {};
  if (printed_.get() < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw Transient("cannot start ", who_, ": ", ErrnoText());
  socket_ = kj::AutoCloseFd(ends[0]);
  const kj::AutoCloseFd theirs(ends[1]);
  for (char** variable = environ; *variable != nullptr; ++variable)
    variables.emplace_back(*variable);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, printed_, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, printed_, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  errno = posix_spawnp(&child_, command.at(0).c_str(), &actions, &attributes,
                       ArgumentsOf(command).data(), ArgumentsOf(variables).data());
  const std::string failure = errno == 0 ? "" : ErrnoText();
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (!failure.empty()) throw Unsupported("cannot start ", command[0], ": ", failure);
}

Conversation::~Conversation() noexcept { Stop(); }

void Conversation::Send(std::string_view bytes) {
  StartClock();
  while (!bytes.empty()) {
    Await(POLLOUT);
    const ssize_t sent = send(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) Fail();
    bytes.remove_prefix(std::max<ssize_t>(sent, 0));
  }
}

Message Conversation::Ask(const nlohmann::json& fields, std::string_view bytes) {
  Send(StartOfMessage(fields, bytes.size()));
  Send(bytes);
  Message answer = ReadMessage([this](size_t size) { return Receive(size); });
  if (answer.fields.contains("error"))
    throw Unsupported(who_, " failed: ", answer.fields["error"].get<std::string>());
  return answer;
}

void Conversation::StartClock() {
  deadline_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(patience_);
}

void Conversation::Await(int16_t event) {
  constexpr int kPollMilliseconds = 100;
  for (pollfd wanted{socket_, event, 0}; poll(&wanted, 1, kPollMilliseconds) <= 0;) {
    if (Clock::now() < deadline_) continue;
    Stop();
    throw Unsupported(who_, " did not answer within ", patience_.count(), " s");
  }
}

std::string Conversation::Receive(size_t size) {
  std::string bytes(size, '\0');
  for (size_t done = 0; done < size;) {
    Await(POLLIN);
    const ssize_t got = recv(socket_, bytes.data() + done, size - done, 0);
    if (got <= 0) Fail();
    done += got;
  }
  return bytes;
}

int Conversation::Stop() {
  if (child_ == 0) return status_;
  // A child that is already exiting keeps its own status.
  kill(-child_, SIGKILL);
  while (waitpid(child_, &status_, 0) < 0 && errno == EINTR) {
  }
  child_ = 0;
  return status_;
}

void Conversation::Fail() {
  const int status = Stop();
  const std::string printed = LastLineOf(printed_);
  throw Unsupported(who_,
                    WIFSIGNALED(status) ? Cat(" ended on signal ", WTERMSIG(status))
                                        : Cat(" exited with status ", WEXITSTATUS(status)),
                    printed.empty() ? "" : ": " + printed);
}

void AnswerParent(const std::function<nlohmann::json(Message)>& answer) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const auto read = [](size_t size) {
    std::string bytes(size, '\0');
    if (kj::FdInputStream(STDIN_FILENO).tryRead(bytes.data(), size, size) < size)
      _exit(EXIT_SUCCESS);
    return bytes;
  };
  for (;;) {
    Message message = ReadMessage(read);
    nlohmann::json fields;
    try {
      fields = answer(std::move(message));
    } catch (...) {
      fields = {{"error", CurrentError().what()}};
    }
    const std::string bytes = StartOfMessage(fields, 0);
    kj::FdOutputStream(STDIN_FILENO).write(bytes.data(), bytes.size());
  }
}

}  // namespace kiln::client
