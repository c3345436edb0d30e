#pragma once

#include <filesystem>
#include <string>

#include "protocol/schema/farm.capnp.h"

namespace kiln::client {

// A job that failed on a farm with an internal error, as `kiln compile` saves it in a .repro file.
struct FailedJob {
  schema::JobKind kind;
  std::string compiler;  // The identity of the worker that ran it.
  std::string failure;
  std::string input;
};

// Throws if the file is not a reproducer of this version. The error does not name the file.
FailedJob ReadReproducer(const std::filesystem::path& path);

// Runs the job in this process, and throws its error if it fails again.
void Replay(const FailedJob& job);

}  // namespace kiln::client
