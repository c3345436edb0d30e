#pragma once

#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "artifacts/remote/remote_server.h"
#include "artifacts/store/bucket.h"

namespace kiln::artifacts {

using Header = std::pair<std::string, std::string>;

// Returns a link for one request about the object at `path`, which needs no escaping. The signature
// covers `headers`, so the link's holder cannot change them.
Link Presigned(const RemoteServer::Access& access, const char* method, const std::string& path,
               const std::vector<Header>& headers, std::chrono::seconds life);

}  // namespace kiln::artifacts
