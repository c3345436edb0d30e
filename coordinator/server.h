#pragma once

#include <memory>
#include <optional>
#include <string>

#include "coordinator/member.h"
#include "coordinator/storage/store_lock.h"

namespace kiln::coordinator {

struct ServerSettings {
  MemberSettings member;
  // A second connection to the member's ledger, which keeps the lease while the thread is busy.
  artifacts::Ledger* spare_ledger = nullptr;
  // A TCP address, besides the socket in the store's folder.
  std::optional<protocol::Address> listen;
  bool check_keys = true;  // If false, `listen` must be a loopback address.
  // Whether stopping waits for the store to be within its limits. A command's coordinator may never
  // live long enough otherwise.
  bool finishes_collecting = true;
};

// A coordinator and its sockets, served by a thread of its own for as long as this object lives.
class Server {
 public:
  // The caller must hold `lock`, which must outlive this object. Throws a transient error if the
  // store cannot be opened or the address is taken.
  Server(const StoreLock& lock, const ServerSettings& settings);
  ~Server();

  // Returns the TCP endpoint, with the port that was chosen, or an empty string if it does not
  // listen on TCP. With a ledger, it begins to listen only when it has read that.
  std::string endpoint() const;
  // Throws the error that stopped the thread, if one did.
  void CheckHealth() const;
  // Returns the metrics as of the last tick. Any thread may call it.
  Metrics metrics() const;
  // Runs Coordinator::Query on the coordinator's thread, and waits for the answer. Any other thread
  // may call it. Throws a transient error if the coordinator does not lead, or does not answer in
  // time.
  std::string Query(const StatusQuery& query) const;

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace kiln::coordinator
