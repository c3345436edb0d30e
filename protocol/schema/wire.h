#pragma once

// The limits and the names of the farm's messages. docs/farm.md states the limits.

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/digest.h"
#include "base/error.h"
#include "base/system.h"
#include "protocol/schema/farm.capnp.h"

namespace kiln::protocol {

inline constexpr size_t kMaxMessageBytes = size_t{256} << 20;
// The limit on a payload, such as a job's result. It leaves room for the rest of the message.
inline constexpr size_t kMaxPayloadBytes = size_t{255} << 20;
// Weights travel, and are stored, in chunks of at most this size.
inline constexpr size_t kChunkBytes = kWeightChunkBytes;
// Small chunks travel together, up to this many and to the size of one large chunk.
inline constexpr size_t kMaxChunksPerMessage = 128;
// The most chunks in one request about the bucket.
inline constexpr size_t kMaxChunksPerBucketRequest = 256;
// How many bytes may wait in one direction of a connection before the sender is held back.
inline constexpr size_t kWindowBytes = size_t{16} << 20;
inline constexpr size_t kMaxChunksPerModel = size_t{1} << 20;
inline constexpr uint32_t kMaxModelsPerBuild = 100'000;
inline constexpr size_t kMaxLabelBytes = size_t{16} << 10;
inline constexpr size_t kMaxNameBytes = 64;
inline constexpr size_t kMaxTagBytes = 320;
inline constexpr size_t kMaxBundlesPerTag = 64;

// The team of any peer that connects through a store's folder, or to a farm that checks no keys.
inline constexpr const char* kDefaultTeam = "default";

// Given instead of the digest of a set of tuning records, this means that none are to be used.
inline constexpr const char* kNoTuning = "none";

// The error for a build that the farm does not have, or that belongs to another team.
class UnknownBuild : public Error {
 public:
  explicit UnknownBuild(const std::string& id)
      : Error(InvalidInput("there is no build '", id,
                           "'; it may have expired, or be another team's")),
        id_(id) {}
  const std::string& id() const { return id_; }

 private:
  std::string id_;
};

// Returns `name`. Throws an invalid-input error unless it consists of 1 to kMaxNameBytes letters,
// digits, dots, dashes and underscores. `what` is for the message, as in "a team".
std::string PlainName(std::string_view name, std::string_view what);

// Returns `name`. Throws an invalid-input error unless it has the form NAME:TAG and at most
// kMaxTagBytes. TAG must be a plain name. NAME may be any text without a colon or a control
// character, except "sha256".
std::string TagName(std::string_view name);

// Returns whether `path` is a relative path to a file with no "." or ".." in it, so that it stays
// under the folder that it is joined to.
bool IsPlainRelativePath(std::string_view path);

std::string NameOf(schema::JobKind kind);
std::string NameOf(schema::Priority priority);
std::string NameOf(schema::Role role);
std::string NameOf(schema::BuildStatus::State state);

// Returns the progress, from 0 to 1, of a build in which `finished` models have ended.
double ProgressOf(schema::BuildStatus::Reader status, size_t finished);

// Returns a serialised FromCoordinator that tells a client to ask again, because something that it
// waits for has ended.
std::string Notification();

}  // namespace kiln::protocol
