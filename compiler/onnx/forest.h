// Converts the trees of the TreeEnsemble operators to the tables that the routine "forest" takes.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/tensor.h"

namespace kiln::compiler {

// Returns whether an attribute with this name is part of the description of the trees.
bool DescribesTrees(std::string_view attribute);

struct ForestAttributes {
  std::map<std::string, Tensor> numbers;
  std::vector<std::string> modes;  // The attribute `nodes_modes`, if it holds strings.
};

struct FlatForest {
  // `nodes`, `thresholds`, `roots`, `starts`, `targets` and `votes`, as protocol/bundle/routines.h
  // defines them.
  std::map<std::string, Tensor> tensors;
  // `depth` is the most tests on a path, `features` and `width` are one more than the greatest
  // feature and target, `least_target` is the least, `most_votes` is the most at one leaf, and
  // `has_negative_votes` is 0 or 1.
  std::map<std::string, int64_t> facts;
};

// Throws an invalid-input error if the attributes contradict one another or have a cycle.
FlatForest FlattenForest(const ForestAttributes& attributes);

}  // namespace kiln::compiler
