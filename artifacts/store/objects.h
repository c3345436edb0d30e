#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "artifacts/store/bucket.h"
#include "artifacts/store/entry.h"

namespace kiln::artifacts {

// The record that names the store's folder in the bucket. It is written once the folder exists.
inline constexpr const char* kBucketRecord = "bucket";

// The contents that a store keeps in a bucket. Any thread may call any method.
//
// Each failure throws an error that says to wait, and begins an outage. Until a Probe has ended
// that, and before the first, the other calls fail at once.
class Objects {
 public:
  enum class Use : uint8_t { kRead, kWrite, kCreate };

  explicit Objects(std::unique_ptr<Bucket> bucket) : bucket_(std::move(bucket)) {}

  // Checks that the bucket has the store's folder, and can be used in this way. kCreate makes the
  // folder, but leaves the bucket unready, so that the folder can go on record before it has
  // objects.
  void Probe(const std::string& folder, Use use);
  bool is_ready() const;
  // Returns why the bucket cannot be used, or an empty string unless it has failed.
  std::string outage() const;
  // This is known after a probe for writing.
  Checksum enforced() const;

  // Calls `work` with each number below `count`, as many at once as suits the bucket.
  void ForEach(size_t count, const std::function<void(size_t)>& work) const;

  // Returns nothing if the entry's object is missing, or does not match its digest.
  std::optional<std::string> Get(const Digest& key, const Entry& entry);
  bool Has(const ObjectName& name);
  void Put(const ObjectName& name, std::string_view bytes);
  void Remove(const ObjectName& name);
  // Returns the next objects, or nothing at the end. It advances `cursor`, which is empty at first.
  std::optional<std::vector<ObjectName>> List(std::string& cursor);

  Link LinkToGet(const ObjectName& name);
  Link LinkToPut(const ObjectName& name, const ExpectedBody& body);

 private:
  template <typename Request>
  auto Guarded(const Request& request);
  Error Fail();
  void RequireMarker(const std::string& folder);

  std::unique_ptr<Bucket> bucket_;
  mutable std::mutex mutex_;
  std::string folder_;  // Empty while the bucket is not ready.
  std::string outage_;
  std::optional<Checksum> enforced_;
};

}  // namespace kiln::artifacts
