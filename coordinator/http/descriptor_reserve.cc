#include "coordinator/http/descriptor_reserve.h"

#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <filesystem>
#include <iterator>

#include "base/text.h"

namespace kiln::coordinator {
namespace {

thread_local bool accepts_into_reserve = false;

int DescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int>(std::min<rlim_t>(limit.rlim_cur, INT_MAX));
}

int ReserveUnder(int limit) { return std::min(limit / 16, 256); }

// A new descriptor gets the lowest number that is free, so all those below it are in use. The
// commands on this host may have half of the reserve, so that an operator can still get in.
bool IsReserved(int connection) {
  int family = 0;
  socklen_t size = sizeof(family);
  getsockopt(connection, SOL_SOCKET, SO_DOMAIN, &family, &size);
  const int limit = DescriptorLimit();
  return connection >= limit - ReserveUnder(limit) / (family == AF_UNIX ? 2 : 1);
}

}  // namespace

void AcceptIntoReserve() { accepts_into_reserve = true; }

std::string DescriptorShortage() {
  const int limit = DescriptorLimit();
  std::error_code error;
  const std::filesystem::directory_iterator open("/proc/self/fd", error);
  if (error != std::errc::too_many_files_open &&
      std::distance(open, {}) < limit - 2 * ReserveUnder(limit))
    return "";
  return Cat("nearly all of the ", limit, " file descriptors are in use, so new peers may be ",
             "refused; raise the hard limit on open files");
}

// This takes the place of the C library's function. ZeroMQ has no limit on connections and no hook
// for one, and it aborts the process if accepting on a local socket fails with EMFILE.
// NOLINTNEXTLINE(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" int accept4(int listener, sockaddr* address, socklen_t* size, int flags) {
  const int connection = static_cast<int>(syscall(SYS_accept4, listener, address, size, flags));
  if (accepts_into_reserve || (connection < 0 ? errno != EMFILE : !IsReserved(connection)))
    return connection;
  if (connection >= 0) close(connection);
  errno = EAGAIN;
  return -1;
}

}  // namespace kiln::coordinator
