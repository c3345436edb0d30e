// A launch plan as plain data. Reading the message itself takes longer than a small kernel runs.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/element_type.h"
#include "protocol/bundle/bundle.capnp.h"

namespace kiln::runtime {

// bundle.capnp describes the fields. What only an error message needs is left in the `source`.
struct Plan {
  struct Port {
    Port(schema::Program::Reader program, schema::Port::Reader port);

    schema::Port::Reader source;
    std::string name;
    ElementType type;
    std::vector<uint32_t> shape;
    std::vector<int64_t> symbols;  // By axis, the symbol that the dimension is, or -1.
  };
  struct State {
    Port input;
    Port output;
    bool is_replaced;
  };
  struct Buffer {
    explicit Buffer(schema::Buffer::Reader buffer);

    schema::Buffer::Which kind;
    uint32_t index;
  };
  struct Launch {
    struct Result {
      uint32_t slot;
      uint32_t bytes;
      bool in_place;
    };

    schema::Launch::Reader source;
    std::vector<Buffer> operands;
    std::vector<Result> results;
    std::vector<uint32_t> dimensions;
  };
  struct Assignment {
    uint32_t symbol;
    uint32_t value;
  };
  struct Step;
  // A branch or a loop. A loop has only `then`.
  struct Control {
    bool repeats;
    uint32_t condition;
    std::vector<Step> then;
    std::vector<Step> otherwise;
  };
  // The other kinds of step have no lists to read.
  struct Step : std::variant<Launch, std::vector<Assignment>, Control, schema::Step::Reader> {};

  explicit Plan(schema::Program::Reader program);

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<State> states;
  std::vector<Step> steps;
};

}  // namespace kiln::runtime
