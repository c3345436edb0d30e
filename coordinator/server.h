#pragma once

#include <filesystem>
#include <memory>
#include <string>

namespace kiln {

// A coordinator: a store, a scheduler and a socket, served by a thread of its own for as long as
// this object lives.
class Server {
 public:
  // Throws a transient error if the store cannot be opened or the endpoint is taken.
  Server(const std::filesystem::path& store, const std::string& endpoint);
  ~Server();

  // Throws the error that stopped the thread, if one did.
  void CheckHealth() const;

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace kiln
