#include "protocol/bundle/describe.h"

#include <optional>
#include <vector>

#include "base/error.h"
#include "base/message.h"

namespace kiln::protocol {
namespace {

using Operation = schema::Expression::Op;

// Lines share operands, so an expression written out in full could be exponentially long.
constexpr int kDeepestShown = 6;

// Indexes a list with a bounds check, which Cap'n Proto does not do.
template <typename List>
auto At(List list, uint64_t index, std::string_view what) {
  Require(index < list.size(), "the launch plan has no ", what, " ", index);
  return list[index];
}

std::string Describe(schema::Program::Reader program, uint32_t index, int depth) {
  const auto line = ExpressionAt(program, index);
  if (line.getOp() == Operation::CONSTANT) return Cat(line.getValue());
  if (line.getOp() == Operation::SYMBOL)
    return AsString(At(program.getSymbols(), line.getValue(), "symbol"));
  if (depth == kDeepestShown) return "...";
  const std::string left = Describe(program, line.getLeft(), depth + 1);
  const std::string right = Describe(program, line.getRight(), depth + 1);
  if (line.getOp() >= Operation::MIN)
    return Cat(line.getOp() == Operation::MIN ? "min(" : "max(", left, ", ", right, ")");
  const std::string text =
      Cat(left, " ", "+*/%"[static_cast<int>(line.getOp()) - static_cast<int>(Operation::ADD)], " ",
          right);
  return depth == 0 ? text : "(" + text + ")";
}

std::string DescribeBuffer(schema::Buffer::Reader buffer) {
  if (buffer.isSlot()) return Cat("slot", buffer.getSlot());
  return buffer.isInput() ? Cat("input", buffer.getInput()) : Cat("weight", buffer.getWeight());
}

std::string DescribeLaunch(schema::Bundle::Reader bundle, schema::Launch::Reader launch) {
  const schema::Program::Reader program = bundle.getProgram();
  std::vector<std::string> results;
  for (const auto result : launch.getResults())
    results.push_back(Cat("slot", result.getSlot(), " (",
                          DescribeExpression(program, result.getBytes()), " bytes",
                          result.getInPlace() ? ", in place)" : ")"));
  std::vector<std::string> operands;
  for (const auto operand : launch.getOperands()) operands.push_back(DescribeBuffer(operand));
  for (const uint32_t line : launch.getDimensions())
    operands.push_back(DescribeExpression(program, line));
  return Cat(Join(results), " = ",
             AsString(At(bundle.getKernels(), launch.getKernel(), "kernel").getName()), "(",
             Join(operands), ")  // ", AsString(launch.getOrigin()));
}

void DescribeSteps(schema::Bundle::Reader bundle, capnp::List<schema::Step>::Reader steps,
                   const std::string& indent, std::ostream& out) {
  const auto expression = [&](uint32_t line) {
    return DescribeExpression(bundle.getProgram(), line);
  };
  const auto symbol = [&](uint32_t number) {
    return AsString(At(bundle.getProgram().getSymbols(), number, "symbol"));
  };
  const auto block = [&](capnp::List<schema::Step>::Reader inner) {
    out << "{\n";
    DescribeSteps(bundle, inner, indent + "  ", out);
    out << indent << "}";
  };
  for (const auto step : steps) {
    out << indent;
    switch (step.which()) {
      case schema::Step::LAUNCH:
        out << DescribeLaunch(bundle, step.getLaunch());
        break;
      case schema::Step::REQUIRE:
        out << "require " << expression(step.getRequire().getAtLeastZero()) << " >= 0  // "
            << AsString(step.getRequire().getMessage());
        break;
      case schema::Step::ASSIGN:
        for (const auto each : step.getAssign())
          out << symbol(each.getSymbol()) << " = " << expression(each.getValue()) << "; ";
        break;
      case schema::Step::READ:
        out << symbol(step.getRead().getSymbol()) << " = max("
            << (step.getRead().getNegate() ? "-" : "") << DescribeBuffer(step.getRead().getBuffer())
            << "[" << step.getRead().getPosition() << "], 0)";
        break;
      case schema::Step::BRANCH:
        out << "if " << expression(step.getBranch().getCondition()) << " > 0 ";
        block(step.getBranch().getThen());
        out << " else ";
        block(step.getBranch().getOtherwise());
        break;
      case schema::Step::REPEAT:
        out << "while " << expression(step.getRepeat().getCondition()) << " > 0 ";
        block(step.getRepeat().getBody());
        break;
      case schema::Step::MOVE:
        out << "move slot" << step.getMove().getFrom() << " to slot" << step.getMove().getTo();
        break;
      case schema::Step::APPEND:
        out << "append slot" << step.getAppend().getFrom() << " to slot"
            << step.getAppend().getTo();
        break;
      case schema::Step::EXTEND:
        out << "extend input"
            << bundle.getProgram().getInputs().size() + step.getExtend().getState() << " by "
            << DescribeBuffer(step.getExtend().getRows()) << " to "
            << expression(step.getExtend().getLength()) << " rows  // "
            << AsString(step.getExtend().getOrigin());
        break;
    }
    out << "\n";
  }
}

}  // namespace

schema::Expression::Reader ExpressionAt(schema::Program::Reader program, uint32_t line) {
  return At(program.getExpressions(), line, "expression");
}

void RequireBytesOfShape(ElementType type, const std::vector<int64_t>& shape, uint64_t bytes) {
  uint64_t product = BytesOf(type);
  bool valid = true;
  for (const int64_t extent : shape)
    valid = valid && extent >= 0 && !__builtin_mul_overflow(product, extent, &product);
  Require(valid && product == bytes, "a ", type, " tensor of shape [", Join(shape),
          "] cannot have ", bytes, " bytes");
}

ElementType TypeOf(schema::Port::Reader port) {
  if (const std::optional<ElementType> type = ElementTypeNumbered(port.getElementType()))
    return *type;
  throw Unsupported("'", AsString(port.getName()),
                    "' has an element type that this runtime does not know");
}

std::string DescribeExpression(schema::Program::Reader program, uint32_t line) {
  return Describe(program, line, 0);
}

std::string DescribeShape(schema::Program::Reader program, schema::Port::Reader port) {
  std::vector<std::string> dimensions;
  for (const uint32_t line : port.getShape())
    dimensions.push_back(DescribeExpression(program, line));
  return "[" + Join(dimensions) + "]";
}

std::string DescribePort(schema::Program::Reader program, schema::Port::Reader port) {
  return Cat("'", AsString(port.getName()), "' (", TypeOf(port), DescribeShape(program, port),
             port.getDefaultWeight() >= 0 ? ", optional" : "",
             port.getRank() >= 0 ? ", or of a lower rank" : "", ")");
}

std::string DescribeState(schema::Program::Reader program, schema::StateTensor::Reader state) {
  using Update = schema::StateTensor::Update;
  const std::string input = DescribePort(program, state.getInput());
  if (state.getUpdate() == Update::KEEP) return input + ", unchanged";
  return Cat(input,
             state.getUpdate() == Update::EXTEND ? ", extended in place to '" : ", copied from '",
             AsString(state.getOutput().getName()), "'");
}

std::string DescribeLaunchPlan(schema::Bundle::Reader bundle) {
  const schema::Program::Reader program = bundle.getProgram();
  std::ostringstream out;
  int inputs = 0;
  for (const auto port : program.getInputs())
    out << "input" << inputs++ << " = " << DescribePort(program, port) << "\n";
  for (const auto state : program.getStates())
    out << "input" << inputs++ << " = the state " << DescribeState(program, state) << "\n";
  DescribeSteps(bundle, program.getSteps(), "", out);
  for (const auto port : program.getOutputs())
    out << "output " << DescribePort(program, port) << " = slot" << port.getSlot() << "\n";
  return std::move(out).str();
}

}  // namespace kiln::protocol
