#include "worker/process/child_job.h"

#include <kj/io.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/mapped_file.h"
#include "protocol/schema/outcome.h"
#include "worker/process/spawn.h"

namespace kiln::worker {
namespace {

// Returns an anonymous in-memory file, which a child inherits and opens by its descriptor.
kj::AutoCloseFd NewChannel() {
  kj::AutoCloseFd file(memfd_create("kiln-job", 0));
  if (file.get() < 0) throw Transient("cannot make a file in memory: ", ErrnoText());
  return file;
}

MappedFile ReadFrom(int channel) { return MappedFile(Cat("/proc/self/fd/", channel)); }

void WriteTo(int channel, std::string_view bytes) {
  kj::FdOutputStream(channel).write(bytes.data(), bytes.size());
}

}  // namespace

std::string RunInChild(const char* subcommand, std::string_view input,
                       const std::vector<std::string>& words) {
  const kj::AutoCloseFd in = NewChannel();
  const kj::AutoCloseFd out = NewChannel();
  WriteTo(in, input);
  std::vector<std::string> arguments = {subcommand, Cat(getpid()), Cat(in.get()), Cat(out.get())};
  arguments.insert(arguments.end(), words.begin(), words.end());
  int status = 0;
  for (const pid_t child = SpawnSelf(arguments);
       waitpid(child, &status, 0) < 0 && errno == EINTR;) {
  }
  if (WIFSIGNALED(status)) {
    Require(WTERMSIG(status) != SIGALRM, "it ran past its time limit");
    throw InvalidInput("its run ended on signal ", WTERMSIG(status));
  }
  Require(status == 0, "its run exited with status ", WEXITSTATUS(status));
  protocol::Outcome outcome =
      protocol::ReadOutcome(*Parsed<schema::Outcome>(ReadFrom(out).bytes()));
  if (const auto* error = std::get_if<Error>(&outcome)) throw Error(*error);
  return std::move(std::get<std::string>(outcome));
}

int ServeParent(std::span<char*> arguments,
                const std::function<std::string(std::string_view, std::span<char*>)>& work) {
  Require(arguments.size() >= 3, "that subcommand is for Kiln's own use");
  DieWithParent(std::stoi(arguments[0]));
  Draft<schema::Outcome> outcome;
  try {
    protocol::WriteOutcome(work(ReadFrom(std::stoi(arguments[1])).bytes(), arguments.subspan(3)),
                           *outcome);
  } catch (...) {
    protocol::WriteOutcome(CurrentError(), *outcome);
  }
  WriteTo(std::stoi(arguments[2]), outcome.Bytes());
  return EXIT_SUCCESS;
}

}  // namespace kiln::worker
