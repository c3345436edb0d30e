#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "base/digest.h"

namespace kiln::artifacts {

// A presigned request, which its holder can send for a few minutes without credentials.
struct Link {
  std::string url;
  std::vector<std::string> headers;
};

// The best checksum that a bucket enforces on a presigned upload.
enum class Checksum : uint8_t { kNone, kMd5, kSha256 };

// The only bytes that a presigned upload may bring.
struct ExpectedBody {
  uint64_t size = 0;
  Checksum checksum = Checksum::kNone;
  std::string sum;
};

// Named objects on a server such as S3. Any thread may call any method. Every failure is a
// transient error, and a call that fails may still take effect, even later.
class Bucket {
 public:
  virtual ~Bucket() = default;

  // What messages call it.
  virtual std::string name() const = 0;
  // How many requests are worth sending at once.
  virtual size_t parallelism() const = 0;

  // Returns nothing if there is no such object. It may stop soon after `limit` bytes.
  virtual std::optional<std::string> Get(const std::string& path, size_t limit) = 0;
  virtual bool Has(const std::string& path) = 0;
  virtual void Put(const std::string& path, std::string_view bytes) = 0;
  virtual void Remove(const std::string& path) = 0;
  // Returns the first names in a folder that sort after `after`, in order, or none at the end.
  virtual std::vector<std::string> List(const std::string& folder, const std::string& after) = 0;

  virtual Link LinkToGet(const std::string& path) = 0;
  virtual Link LinkToPut(const std::string& path, const ExpectedBody& body) = 0;
  // Finds out by uploading wrong bytes to `path`.
  virtual Checksum EnforcedChecksum(const std::string& path) = 0;
};

// Returns a bucket whose requests end soon after a stop request.
using BucketOpener = std::function<std::unique_ptr<Bucket>(std::stop_token)>;

}  // namespace kiln::artifacts
