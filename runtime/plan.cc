#include "runtime/plan.h"

#include "base/message.h"
#include "protocol/bundle/describe.h"

namespace kiln::runtime {
namespace {

std::vector<Plan::Step> DecodeSteps(capnp::List<schema::Step>::Reader steps);

Plan::Launch DecodeLaunch(schema::Launch::Reader source) {
  Plan::Launch launch{source, {}, {}, ToVector(source.getDimensions())};
  for (const auto operand : source.getOperands()) launch.operands.emplace_back(operand);
  for (const auto result : source.getResults())
    launch.results.push_back({result.getSlot(), result.getBytes(), result.getInPlace()});
  return launch;
}

Plan::Step DecodeStep(schema::Step::Reader step) {
  if (step.isLaunch()) return {DecodeLaunch(step.getLaunch())};
  if (step.isRepeat()) {
    const auto loop = step.getRepeat();
    return {Plan::Control{true, loop.getCondition(), DecodeSteps(loop.getBody())}};
  }
  if (step.isBranch()) {
    const auto branch = step.getBranch();
    return {Plan::Control{false, branch.getCondition(), DecodeSteps(branch.getThen()),
                          DecodeSteps(branch.getOtherwise())}};
  }
  if (!step.isAssign()) return {step};
  std::vector<Plan::Assignment> assignments;
  for (const auto each : step.getAssign())
    assignments.push_back({each.getSymbol(), each.getValue()});
  return {std::move(assignments)};
}

std::vector<Plan::Step> DecodeSteps(capnp::List<schema::Step>::Reader steps) {
  std::vector<Plan::Step> decoded;
  decoded.reserve(steps.size());
  for (const auto step : steps) decoded.push_back(DecodeStep(step));
  return decoded;
}

}  // namespace

Plan::Port::Port(schema::Program::Reader program, schema::Port::Reader port)
    : source(port),
      name(AsString(port.getName())),
      type(protocol::TypeOf(port)),
      shape(ToVector(port.getShape())) {
  for (const uint32_t index : shape) {
    const auto line = protocol::ExpressionAt(program, index);
    symbols.push_back(line.getOp() == schema::Expression::Op::SYMBOL ? line.getValue() : -1);
  }
}

Plan::Buffer::Buffer(schema::Buffer::Reader buffer) : kind(buffer.which()) {
  if (buffer.isSlot()) {
    index = buffer.getSlot();
  } else {
    index = buffer.isWeight() ? buffer.getWeight() : buffer.getInput();
  }
}

Plan::Plan(schema::Program::Reader program) : steps(DecodeSteps(program.getSteps())) {
  for (const auto port : program.getInputs()) inputs.emplace_back(program, port);
  for (const auto port : program.getOutputs()) outputs.emplace_back(program, port);
  for (const auto state : program.getStates()) {
    states.push_back({{program, state.getInput()},
                      {program, state.getOutput()},
                      state.getUpdate() == schema::StateTensor::Update::REPLACE});
  }
}

}  // namespace kiln::runtime
