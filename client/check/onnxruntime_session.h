#pragma once

// The user's own ONNX Runtime, which runs in the user's Python. Kiln links no part of it.

#include <memory>
#include <string>

#include "client/build/request.h"
#include "client/check/check.h"
#include "client/check/conversation.h"
#include "client/check/peer_options.h"

namespace kiln::client {

// One model in a process of its own. All failures, crashes and hangs are unsupported errors.
class OnnxRuntimeSession {
 public:
  // Opens the request's source on ONNX Runtime's CPU provider, for the outputs that `bundle` has.
  // Unless it is `optimised`, ONNX Runtime runs the nodes as they are written.
  OnnxRuntimeSession(const PeerOptions& options, const Request& request,
                     const runtime::Bundle& bundle, int threads, bool optimised);

  Arrays Run(const Arrays& inputs);
  // Returns the child, ready for the turns of turns.h on these inputs.
  Conversation& ForTurns(const Arrays& inputs);

 private:
  Message AskWith(const char* what, const Arrays& inputs);

  std::unique_ptr<Conversation> child_;
  std::vector<std::string> outputs_;
};

// Returns the text of onnxruntime_child.py, which the build embeds.
std::string_view OnnxRuntimeChildSource();

}  // namespace kiln::client
