#pragma once

// Bundles and launch plans as text.

#include <string>
#include <vector>

#include "protocol/bundle.capnp.h"
#include "protocol/element_type.h"

namespace kiln {

// Throws an invalid-input error if there is no such line.
schema::Expression::Reader ExpressionAt(schema::Program::Reader program, uint32_t line);

ElementType TypeOf(schema::Port::Reader port);

// Throws an invalid-input error unless a dense tensor of this type and shape has that many bytes.
void RequireBytesOfShape(ElementType type, const std::vector<int64_t>& shape, uint64_t bytes);

// With the names that the model gave its open dimensions.
std::string DescribeExpression(schema::Program::Reader program, uint32_t line);
// As in [batch, 3].
std::string DescribeShape(schema::Program::Reader program, schema::Port::Reader port);
// As in 'x' (float32[batch, 3]).
std::string DescribePort(schema::Program::Reader program, schema::Port::Reader port);

// The inputs, the steps and the outputs, one on each line.
std::string DescribeLaunchPlan(schema::Bundle::Reader bundle);

}  // namespace kiln
