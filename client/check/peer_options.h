#pragma once

#include <chrono>
#include <string>

#include "client/report/report.h"

namespace kiln::client {

// Whether to compare with the peer of `--against`, which is ONNX Runtime, and how to reach it.
struct PeerOptions {
  bool is_wanted = false;
  std::string python = "python3";
  // The longest that it may take to start, to load a model, or to run it.
  std::chrono::duration<double> timeout = std::chrono::minutes(10);
};

// Starts the Python and returns what it has. Throws an invalid-input error that says what to do if
// it has no ONNX Runtime.
Peer FindOnnxRuntime(const PeerOptions& options);

}  // namespace kiln::client
