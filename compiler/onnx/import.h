#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/model.h"

namespace kiln {

inline constexpr int kOldestOpset = 7;

// What fixes open dimensions of a model's inputs. The others become symbols.
struct InputShapes {
  std::map<std::string, std::vector<int64_t>> shapes;  // By the name of an input.
  std::map<std::string, int64_t> dimensions;           // By the name of a dimension.
};

// Translates the stripped form of a ModelFile. Errors name the node; if operators are not
// supported, one error lists them all.
Model Import(std::string_view stripped, const InputShapes& fixed);

using NodesByOperator = std::map<std::string, std::vector<std::string>>;

NodesByOperator UnsupportedOperators(std::string_view stripped);

}  // namespace kiln
