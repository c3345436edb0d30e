#pragma once

#include <map>
#include <string>

#include "compiler/ir/graph.h"

namespace kiln::compiler {

// The ONNX nodes that the importer or a pass has given a slower form than they should have, and
// why. A scheduling rule reports its own fallbacks, with its kernel.
class Fallbacks {
 public:
  void Add(const std::string& origin, const std::string& reason);
  // Returns the reason for one of the nodes that a group came from, or an empty string.
  std::string Of(const Node& group) const;

 private:
  std::map<std::string, std::string, std::less<>> reasons_;
};

}  // namespace kiln::compiler
