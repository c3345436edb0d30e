#pragma once

#include <string>
#include <vector>

namespace kiln::cli {

// Throws a usage error if the command line has a secret key where no key belongs, or only a piece
// of a key where one does, as when the shell splits an unquoted variable. This must run before the
// parser, because the parser and the commands quote the arguments that they refuse.
void CheckKeysInArguments(const std::vector<std::string>& arguments);

}  // namespace kiln::cli
