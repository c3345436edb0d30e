#pragma once

// Keeps a process that serves many connections from running out of file descriptors.

#include <kj/io.h>

#include <string>

namespace kiln {

// Raises the soft limit on open files to the hard one. The usual soft limit of 1,024 exists for
// programs that call select, and neither ZeroMQ nor cpp-httplib does.
void RaiseDescriptorLimit();

// Returns a sentence for an operator if the process has nearly used up its descriptors, and
// otherwise nothing.
std::string DescriptorShortage();

// Keeps the last descriptors below the limit from the connections to one TCP port, so that the
// process can still open files and answer on its other sockets. ZeroMQ has no limit of its own.
class DescriptorReserve {
 public:
  explicit DescriptorReserve(int port);

  // Hangs up on the connections to the port that hold a reserved descriptor. Their owner sees them
  // end, and closes them. Call this often.
  void Reclaim();

 private:
  bool IsConnectionToPort(int descriptor) const;

  int port_;
  kj::AutoCloseFd idle_;
  kj::AutoCloseFd examined_;  // Holds the descriptor that is being examined, and otherwise `idle_`.
};

}  // namespace kiln
