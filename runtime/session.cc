#include "runtime/session.h"

#include <algorithm>
#include <utility>

#include "protocol/describe.h"
#include "protocol/error.h"
#include "protocol/message.h"
#include "runtime/cpu.h"

namespace kiln {
namespace {

constexpr int64_t kLargestRead = int64_t{1} << 40;

int ThreadCount(int wanted) {
  Require(wanted >= 0 && wanted <= kMaxThreads, "the number of threads must be from 0 to ",
          kMaxThreads);
  return wanted > 0 ? wanted : UsableCpus();
}

}  // namespace

Session::Session(const Bundle& bundle, Options options)
    : bundle_(bundle),
      program_(bundle.description().getProgram()),
      options_(std::move(options)),
      pool_(ThreadCount(options_.threads)),
      slots_(program_.getSlots()),
      scratch_(pool_.size()) {
  RequireCpuFor(bundle.description().getTarget());
}

const std::vector<TensorView>& Session::Run(std::span<const TensorView> inputs) {
  BindInputs(inputs);
  for (Slot& slot : slots_) {
    if (std::ranges::any_of(inputs_, [&](const void* input) { return slot.Holds(input); }))
      lent_.push_back(std::exchange(slot, {}));
  }
  RunSteps(program_.getSteps());
  lent_.clear();
  outputs_.clear();
  for (const auto port : program_.getOutputs()) {
    outputs_.push_back(
        {AsString(port.getName()), TypeOf(port), ShapeOf(port), slots_.at(port.getSlot()).data()});
  }
  return outputs_;
}

const TensorView& Session::Match(schema::Port::Reader port,
                                 std::span<const TensorView> inputs) const {
  const std::string name = AsString(port.getName());
  const auto count = std::ranges::count(inputs, name, &TensorView::name);
  if (count != 1)
    throw InvalidInput("input ", DescribePort(program_, port),
                       count == 0 ? " is missing" : " is given twice");
  const TensorView& given = *std::ranges::find(inputs, name, &TensorView::name);
  Require(given.type == TypeOf(port), "input '", name, "' must be ", TypeOf(port), ", not ",
          given.type);
  Require(given.data != nullptr || std::ranges::count(given.shape, 0) > 0, "input '", name,
          "' has no data");
  Require(reinterpret_cast<uintptr_t>(given.data) % BytesOf(given.type) == 0, "input '", name,
          "' is not aligned to its element size");
  return given;
}

void Session::BindInputs(std::span<const TensorView> inputs) {
  const auto ports = program_.getInputs();
  std::vector<std::string> names;
  for (const auto port : ports) names.push_back(AsString(port.getName()));
  for (const TensorView& input : inputs) {
    if (std::ranges::count(names, input.name) == 0)
      throw InvalidInput("there is no input '", input.name, "'; the inputs are ", Join(names));
  }
  // The first input that has an open dimension sets it.
  symbols_.assign(program_.getSymbols().size(), 0);
  std::vector<const TensorView*> matched(ports.size());
  for (uint32_t i = ports.size(); i-- > 0;) {
    matched[i] = &Match(ports[i], inputs);
    for (size_t d = std::min<size_t>(ports[i].getShape().size(), matched[i]->shape.size());
         d-- > 0;) {
      const auto line = ExpressionAt(program_, ports[i].getShape()[d]);
      if (line.getOp() == schema::Expression::Op::SYMBOL)
        symbols_.at(line.getValue()) = std::max<int64_t>(matched[i]->shape[d], 0);
    }
  }
  bundle_.expressions().Evaluate(symbols_, values_);
  inputs_.clear();
  for (uint32_t i = 0; i < ports.size(); ++i) {
    if (const std::vector<int64_t> shape = ShapeOf(ports[i]); shape != matched[i]->shape) {
      const std::string declared = DescribeShape(program_, ports[i]);
      const std::string here = "[" + Join(shape) + "]";
      throw InvalidInput("input '", names[i], "' must have the shape ", declared,
                         declared == here ? "" : ", here " + here, ", not [",
                         Join(matched[i]->shape), "]");
    }
    inputs_.push_back(matched[i]->data);
  }
}

std::vector<int64_t> Session::ShapeOf(schema::Port::Reader port) const {
  std::vector<int64_t> shape;
  for (const uint32_t line : port.getShape()) shape.push_back(values_.at(line));
  return shape;
}

void Session::RunSteps(capnp::List<schema::Step>::Reader steps) {
  for (const auto step : steps) {
    switch (step.which()) {
      case schema::Step::LAUNCH:
        Launch(step.getLaunch());
        break;
      case schema::Step::REQUIRE:
        if (values_.at(step.getRequire().getAtLeastZero()) < 0)
          throw InvalidInput(AsString(step.getRequire().getMessage()), DescribeInputs());
        break;
      case schema::Step::ASSIGN:
        for (const auto each : step.getAssign())
          symbols_.at(each.getSymbol()) = values_.at(each.getValue());
        bundle_.expressions().Evaluate(symbols_, values_);
        break;
      case schema::Step::READ:
        Read(step.getRead());
        break;
      case schema::Step::BRANCH:
        RunSteps(values_.at(step.getBranch().getCondition()) > 0 ? step.getBranch().getThen()
                                                                 : step.getBranch().getOtherwise());
        break;
      case schema::Step::REPEAT:
        while (values_.at(step.getRepeat().getCondition()) > 0)
          RunSteps(step.getRepeat().getBody());
        break;
      case schema::Step::MOVE:
        std::swap(slots_.at(step.getMove().getFrom()), slots_.at(step.getMove().getTo()));
        break;
      case schema::Step::APPEND:
        slots_.at(step.getAppend().getTo())
            .Append(values_.at(step.getAppend().getOffset()),
                    slots_.at(step.getAppend().getFrom()));
        break;
      default:
        throw Unsupported("the bundle has a step that this runtime does not know");
    }
  }
}

void Session::Read(schema::Step::Read::Reader read) {
  const int64_t element =
      std::clamp(static_cast<const int64_t*>(AddressOf(read.getBuffer()))[read.getPosition()],
                 -kLargestRead, kLargestRead);
  symbols_.at(read.getSymbol()) = std::max<int64_t>(read.getNegate() ? -element : element, 0);
  bundle_.expressions().Evaluate(symbols_, values_);
}

// For a refusal that depends on the inputs' sizes.
std::string Session::DescribeInputs() const {
  std::vector<std::string> shapes;
  for (const auto port : program_.getInputs())
    shapes.push_back(Cat("'", AsString(port.getName()), "' [", Join(ShapeOf(port)), "]"));
  return "; the inputs are " + Join(shapes);
}

void* Session::AddressOf(schema::Buffer::Reader buffer) const {
  if (buffer.isSlot()) return slots_.at(buffer.getSlot()).data();
  return const_cast<void*>(buffer.isInput() ? inputs_.at(buffer.getInput())
                                            : bundle_.weight(buffer.getWeight()));
}

void Session::Launch(schema::Launch::Reader launch) {
  const Bundle::Kernel& kernel = bundle_.kernel(launch.getKernel());
  buffers_.clear();
  for (const auto operand : launch.getOperands()) buffers_.push_back(AddressOf(operand));
  for (const auto result : launch.getResults())
    buffers_.push_back(
        slots_.at(result.getSlot()).Reserve(values_.at(result.getBytes()), options_.guarded));
  dimensions_.clear();
  for (const uint32_t line : launch.getDimensions()) dimensions_.push_back(values_.at(line));
  kernel.needs.Evaluate(dimensions_, needs_);
  for (Slot& scratch : scratch_) scratch.Reserve(needs_.at(kernel.scratch_bytes), options_.guarded);

  std::atomic<bool> out_of_range = false;
  const KernelContext& context = HostContext();
  pool_.Run(needs_.at(kernel.tasks), [&](int thread, int64_t begin, int64_t end) {
    if (kernel.function(buffers_.data(), dimensions_.data(), scratch_[thread].data(), begin, end,
                        &context) != 0)
      out_of_range = true;
  });
  if (out_of_range) throw InvalidInput(AsString(launch.getOrigin()), ": an index is out of range");
  if (options_.guarded && !(std::ranges::all_of(slots_, &Slot::GuardsAreWhole) &&
                            std::ranges::all_of(scratch_, &Slot::GuardsAreWhole))) {
    throw Internal("the kernel for ", AsString(launch.getOrigin()), " wrote outside its buffers");
  }
  if (options_.observer) options_.observer(launch, buffers_, dimensions_);
}

}  // namespace kiln
