#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/client/request.h"

namespace kiln {

// What the command line says of all its inputs. It takes precedence over fleet files.
struct Overrides {
  std::vector<std::string> targets;
  InputShapes shapes;
  Choices choices;
  CompileOptions options;        // Where nothing is chosen.
  std::filesystem::path output;  // A bundle if it ends in .kiln, and otherwise a folder.
  std::filesystem::path dump;
};

// One request for each model and target that the files, folders and fleet files name. It opens no
// model. Throws an invalid-input error, for one thing, if two would write the same bundle.
std::vector<Request> ExpandInputs(const std::vector<std::filesystem::path>& inputs,
                                  const Overrides& overrides);

}  // namespace kiln
