#pragma once

// The limits and the names of the farm's messages. docs/farm.md states the limits.

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "protocol/error.h"
#include "protocol/farm.capnp.h"

namespace kiln {

inline constexpr size_t kMaxMessageBytes = size_t{256} << 20;
// Leaves room for the rest of the message.
inline constexpr size_t kMaxPayloadBytes = size_t{255} << 20;
// Weights travel, and are stored, in chunks of at most this size.
inline constexpr size_t kChunkBytes = size_t{1} << 20;
// How many bytes may wait in one direction of a connection before the sender is held back.
inline constexpr size_t kWindowBytes = size_t{16} << 20;
inline constexpr size_t kMaxChunksPerModel = size_t{1} << 20;
inline constexpr uint32_t kMaxModelsPerBuild = 100'000;
inline constexpr size_t kMaxLabelBytes = size_t{16} << 10;
inline constexpr size_t kMaxNameBytes = 64;
inline constexpr size_t kMaxTagBytes = 320;
inline constexpr size_t kMaxBundlesPerTag = 64;

// Of whoever reaches a store through its folder, or a farm that checks no keys.
inline constexpr const char* kDefaultTeam = "default";

// In place of the digest of a set of tuning records.
inline constexpr const char* kNoTuning = "none";

// The farm has no such build, or has it for another team.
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

// Returns `name`. Throws an invalid-input error unless it is short, and made of letters, digits,
// dots, dashes and underscores. `what` is as in "a team".
std::string PlainName(std::string_view name, std::string_view what);

// The same for NAME:TAG. The name may be any text without a colon or a control character.
std::string TagName(std::string_view name);

// Whether a path stays under the folder that it is joined to.
bool IsPlainRelativePath(std::string_view path);

std::string NameOf(schema::JobKind kind);
std::string NameOf(schema::Priority priority);
std::string NameOf(schema::Role role);
std::string NameOf(schema::BuildStatus::State state);

// From 0 to 1, for a build of which this many models are finished.
double ProgressOf(schema::BuildStatus::Reader status, size_t finished);

// A random, non-zero number, for names that must differ between processes.
uint64_t RandomId();
// One as 16 hexadecimal digits.
std::string RandomName();

std::string HostName();

// Since 1970.
using WallTime = std::chrono::microseconds;
WallTime WallClock();

}  // namespace kiln
