#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/fallbacks.h"
#include "compiler/ir/graph.h"

namespace kiln::compiler {

// A weight of the model that the runtime reads itself, and that is therefore stored unpacked.
struct StoredWeight {
  int64_t index = 0;
  TensorType type;
};

// An input and an output of a model that the runtime keeps between runs.
struct StateTensor {
  enum class Update : uint8_t {
    kReplace,  // The graph has an output for it.
    kExtend,   // An `extend` adds rows to it. The graph's input has `axis` outermost.
    kKeep,     // It does not change.
  };

  std::string name;  // That of the input.
  std::string output_name;
  TensorType type;   // With its axes in the model's order.
  Exprs next_shape;  // Its shape after a run.
  int axis = -1;     // The axis along which it grows, if that is known.
  Update update = Update::kReplace;
};

// A graph, with the names by which callers know its inputs, outputs and open dimensions.
struct Model {
  Graph graph;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  std::vector<std::string> symbol_names;  // The names of the dimension symbols $0, $1 and so on.
  // An output whose rank is known only at run time has trailing axes of extent 1, up to its
  // greatest rank. This holds the true rank of every output.
  Exprs output_ranks;
  // The graph's inputs and outputs are the named ones, followed by those of the states.
  std::vector<StateTensor> states;
  std::map<std::string, StoredWeight> defaults;  // For the inputs that a run may leave out.
  std::optional<StoredWeight> metadata;          // A serialised schema::Metadata.
  std::optional<Expr> seed;  // The symbol from which random operators draw, if there are any.
  Fallbacks fallbacks;
};

}  // namespace kiln::compiler
