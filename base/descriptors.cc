#include "base/descriptors.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "base/text.h"

namespace kiln {
namespace {

int DescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int>(std::min<rlim_t>(limit.rlim_cur, INT_MAX));
}

int ReserveUnder(int limit) { return std::min(limit / 16, 256); }

// A new descriptor gets the lowest number that is free, so all those below it are in use.
bool DescriptorsAreShort(int limit) {
  const kj::AutoCloseFd lowest(eventfd(0, EFD_CLOEXEC));
  return lowest.get() < 0 || lowest.get() >= limit - 2 * ReserveUnder(limit);
}

}  // namespace

void RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::string DescriptorShortage() {
  const int limit = DescriptorLimit();
  if (!DescriptorsAreShort(limit)) return "";
  return Cat(
      "nearly all of the ", limit,
      " file descriptors are in use, so new connections may be refused; raise the hard limit "
      "on open files");
}

DescriptorReserve::DescriptorReserve(int port)
    : port_(port), idle_(eventfd(0, EFD_CLOEXEC)), examined_(eventfd(0, EFD_CLOEXEC)) {}

// The socket is examined through a duplicate, because its owner may close it at any moment and its
// number may then stand for another.
void DescriptorReserve::Reclaim() {
  const int limit = DescriptorLimit();
  if (!DescriptorsAreShort(limit)) return;
  for (int descriptor = limit - ReserveUnder(limit); descriptor < limit; ++descriptor) {
    if (!IsConnectionToPort(descriptor) || dup3(descriptor, examined_.get(), O_CLOEXEC) < 0)
      continue;
    if (IsConnectionToPort(examined_.get())) shutdown(examined_.get(), SHUT_RDWR);
    dup3(idle_.get(), examined_.get(), O_CLOEXEC);
  }
}

// The port is at the same offset in the addresses of both families.
bool DescriptorReserve::IsConnectionToPort(int descriptor) const {
  sockaddr_in6 address{};
  socklen_t size = sizeof(address);
  auto* any = reinterpret_cast<sockaddr*>(&address);
  return getsockname(descriptor, any, &size) == 0 &&
         (address.sin6_family == AF_INET || address.sin6_family == AF_INET6) &&
         ntohs(address.sin6_port) == port_ && getpeername(descriptor, any, &size) == 0;
}

}  // namespace kiln
