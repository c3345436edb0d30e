#pragma once

// Checked access to the parts of a launch plan, and their formatting as text.

#include <string>
#include <vector>

#include "base/element_type.h"
#include "protocol/bundle/bundle.capnp.h"

namespace kiln::protocol {

// Returns a line of the program's expressions. Throws an invalid-input error if there is no such
// line.
schema::Expression::Reader ExpressionAt(schema::Program::Reader program, uint32_t line);

// Returns a port's element type. Throws an unsupported error if the type is unknown.
ElementType TypeOf(schema::Port::Reader port);

// Throws an invalid-input error unless a dense tensor of this type and shape has that many bytes.
void RequireBytesOfShape(ElementType type, const std::vector<int64_t>& shape, uint64_t bytes);

// Formats an expression, with the names that the model gave its open dimensions.
std::string DescribeExpression(schema::Program::Reader program, uint32_t line);
// Formats a port's shape, as in [batch, 3].
std::string DescribeShape(schema::Program::Reader program, schema::Port::Reader port);
// Formats a port's name, type and shape, as in 'x' (float32[batch, 3]).
std::string DescribePort(schema::Program::Reader program, schema::Port::Reader port);
// Describes a state, and says whether a run copies it.
std::string DescribeState(schema::Program::Reader program, schema::StateTensor::Reader state);

// Formats the inputs, the steps and the outputs, one on each line.
std::string DescribeLaunchPlan(schema::Bundle::Reader bundle);

}  // namespace kiln::protocol
