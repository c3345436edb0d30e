#include "runtime/session.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/message.h"
#include "base/system.h"
#include "protocol/bundle/describe.h"
#include "runtime/cpu.h"
#include "runtime/cpu_device.h"

#ifndef KILN_WITHOUT_CUDA
#include "runtime/cuda/cuda_device.h"
#endif

namespace kiln::runtime {
namespace {

using protocol::TypeOf;

constexpr int64_t kLargestRead = int64_t{1} << 40;

}  // namespace

std::unique_ptr<Device> DeviceFor(const Bundle& bundle, const Session::Options& options) {
  Require(options.threads >= 0 && options.threads <= kMaxThreads,
          "the number of threads must be from 0 to ", kMaxThreads);
  const schema::Target::Reader target = bundle.description().getTarget();
  if (target.getDevice() == schema::Target::Device::CPU)
    return MakeCpuDevice(bundle, options.threads > 0 ? options.threads : UsableCpus(),
                         options.guarded);
#ifndef KILN_WITHOUT_CUDA
  if (target.getDevice() == schema::Target::Device::CUDA)
    return MakeCudaDevice(bundle, options.gpu, options.guarded);
#endif
  throw Unsupported("the bundle is for ", AsString(target.getName()),
                    ", which this runtime cannot run");
}

Session::Session(const Bundle& bundle, Options options)
    : bundle_(bundle),
      program_(bundle.description().getProgram()),
      options_(std::move(options)),
      device_(DeviceFor(bundle, options_)) {}

const std::vector<TensorView>& Session::Run(std::span<const TensorView> inputs,
                                            const RunOptions& options) {
  return outputs_ =
             device_->Run(BindInputs(inputs), options, [&](std::span<const void* const> addresses) {
               inputs_ = addresses;
               RunSteps(program_.getSteps());
               std::vector<TensorView> outputs;
               for (const auto port : program_.getOutputs()) {
                 outputs.push_back({AsString(port.getName()), TypeOf(port), ShapeOf(port),
                                    device_->ValueIn(port.getSlot())});
               }
               return outputs;
             });
}

const TensorView& Session::Match(schema::Port::Reader port,
                                 std::span<const TensorView> inputs) const {
  const std::string name = AsString(port.getName());
  const auto count = std::ranges::count(inputs, name, &TensorView::name);
  if (count != 1)
    throw InvalidInput("input ", protocol::DescribePort(program_, port),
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

std::vector<const TensorView*> Session::BindInputs(std::span<const TensorView> inputs) {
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
      const auto line = protocol::ExpressionAt(program_, ports[i].getShape()[d]);
      if (line.getOp() == schema::Expression::Op::SYMBOL)
        symbols_.at(line.getValue()) = std::max<int64_t>(matched[i]->shape[d], 0);
    }
  }
  bundle_.expressions().Evaluate(symbols_, values_);

  for (uint32_t i = 0; i < ports.size(); ++i) {
    if (const std::vector<int64_t> shape = ShapeOf(ports[i]); shape != matched[i]->shape) {
      const std::string declared = protocol::DescribeShape(program_, ports[i]);
      const std::string here = "[" + Join(shape) + "]";
      throw InvalidInput("input '", names[i], "' must have the shape ", declared,
                         declared == here ? "" : ", here " + here, ", not [",
                         Join(matched[i]->shape), "]");
    }
  }
  return matched;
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
        device_->Swap(step.getMove().getFrom(), step.getMove().getTo());
        break;
      case schema::Step::APPEND:
        device_->Append(step.getAppend().getTo(), values_.at(step.getAppend().getOffset()),
                        step.getAppend().getFrom());
        break;
      default:
        throw Unsupported("the bundle has a step that this runtime does not know");
    }
  }
}

void Session::Read(schema::Step::Read::Reader read) {
  const int64_t* address =
      static_cast<const int64_t*>(AddressOf(read.getBuffer())) + read.getPosition();
  int64_t element = 0;
  std::memcpy(&element, device_->Fetch(address, sizeof(element)).data(), sizeof(element));
  element = std::clamp(element, -kLargestRead, kLargestRead);
  symbols_.at(read.getSymbol()) = std::max<int64_t>(read.getNegate() ? -element : element, 0);
  bundle_.expressions().Evaluate(symbols_, values_);
}

// Lists the inputs' shapes, for the message of an error that depends on them.
std::string Session::DescribeInputs() const {
  std::vector<std::string> shapes;
  for (const auto port : program_.getInputs())
    shapes.push_back(Cat("'", AsString(port.getName()), "' [", Join(ShapeOf(port)), "]"));
  return "; the inputs are " + Join(shapes);
}

void* Session::AddressOf(schema::Buffer::Reader buffer) const {
  if (buffer.isSlot()) return device_->ValueIn(buffer.getSlot());
  if (buffer.isWeight()) return const_cast<void*>(device_->Weight(buffer.getWeight()));
  Require(buffer.getInput() < inputs_.size(), "the launch plan has no input ", buffer.getInput());
  return const_cast<void*>(inputs_[buffer.getInput()]);
}

void Session::Launch(schema::Launch::Reader launch) {
  const Bundle::Kernel& kernel = bundle_.kernel(launch.getKernel());
  buffers_.clear();
  for (const auto operand : launch.getOperands()) buffers_.push_back(AddressOf(operand));
  for (const auto result : launch.getResults())
    buffers_.push_back(device_->Reserve(result.getSlot(), values_.at(result.getBytes())));
  dimensions_.clear();
  for (const uint32_t line : launch.getDimensions()) dimensions_.push_back(values_.at(line));
  kernel.needs.Evaluate(dimensions_, needs_);
  device_->Launch(
      {launch, buffers_, dimensions_, needs_.at(kernel.tasks), needs_.at(kernel.scratch_bytes)});
  if (!options_.observer) return;
  device_->Wait();
  options_.observer(launch, buffers_, dimensions_);
}

}  // namespace kiln::runtime
