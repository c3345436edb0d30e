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
// Overwritten weights could keep a loop from ending, so it looks at the file after this many turns.
constexpr uint64_t kTurnsPerConfirmation = 256;
// Asking a caller whether to cancel may be slow, as in Python, where it takes the interpreter's
// lock.
constexpr std::chrono::milliseconds kPollInterval(10);

bool Overlap(std::string_view a, std::string_view b) {
  const std::less<const char*> before;
  return before(a.data(), b.data() + b.size()) && before(b.data(), a.data() + a.size());
}

}  // namespace

int ThreadsFor(int threads) {
  Require(threads >= 0 && threads <= kMaxThreads, "the number of threads must be from 0 to ",
          kMaxThreads);
  return threads > 0 ? threads : UsableCpus();
}

std::unique_ptr<Device> DeviceFor(const Bundle& bundle, const Session::Options& options) {
  const int threads = ThreadsFor(options.threads);
  const schema::Target::Reader target = bundle.description().getTarget();
  if (target.getDevice() == schema::Target::Device::CPU)
    return MakeCpuDevice(bundle,
                         options.pool ? options.pool : std::make_shared<ThreadPool>(threads),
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
      device_(DeviceFor(bundle, options_)),
      reads_file_(bundle.description().getTarget().getDevice() == schema::Target::Device::CPU),
      lines_using_(program_.getSymbols().size()) {
  for (const auto port : program_.getInputs()) {
    input_names_.push_back(AsString(port.getName()));
    absent_.push_back({input_names_.back(), TypeOf(port), {0}});
  }
  for (const auto state : program_.getStates())
    states_.push_back({AsString(state.getInput().getName()), TypeOf(state.getInput())});
}

const std::vector<TensorView>& Session::Run(std::span<const TensorView> inputs,
                                            const RunOptions& options, State* state) {
  if (!reads_file_) {
    Attempt(inputs, options, state);
    return outputs_;
  }
  bundle_.storage().Read([&, runs = runs_](BundleFile::Version version) {
    version_ = version;
    runs_ = runs;
    Attempt(inputs, options, state);
  });
  return outputs_;
}

void Session::ConfirmWeights() const {
  if (reads_file_) bundle_.storage().Confirm(version_);
}

// An attempt that throws leaves the state and the inputs as they were, so it can be repeated.
void Session::Attempt(std::span<const TensorView> inputs, const RunOptions& options,
                      State* state) try {
  Require(state == nullptr || &state->bundle() == &bundle_, "the state belongs to another bundle");
  Require(states_.empty() || (!options.inputs_on_device && !options.outputs_on_device),
          "a bundle with a state takes its inputs and gives its outputs in the host's memory");
  run_ = &options;
  next_poll_ = {};
  PollCancellation();
  std::optional<State> empty;
  std::optional<State::Transaction> transaction;
  if (!states_.empty())
    transaction_ = &transaction.emplace(state != nullptr ? *state : empty.emplace(bundle_));
  BindInputs(inputs);
  if (transaction) BindStates();
  std::vector<TensorView> outputs =
      device_->Run(matched_, options,
                   [this](std::span<const void* const> addresses) { return RunPlan(addresses); });
  if (transaction) CommitStates(outputs);
  if (options.allocate) Deliver(outputs);
  outputs_ = std::move(outputs);
} catch (const BadIndex& fault) {
  throw Explain(fault);
}

std::vector<TensorView> Session::RunPlan(std::span<const void* const> addresses) {
  inputs_.assign(addresses.begin(), addresses.end());
  for (uint32_t i = 0; i < absent_.size(); ++i) {
    if (matched_[i] == &absent_[i])
      inputs_[i] = device_->Weight(program_.getInputs()[i].getDefaultWeight());
  }
  run_->allocate ? RunStepsIntoCaller() : RunSteps(program_.getSteps());
  ConfirmWeights();
  std::vector<TensorView> outputs;
  outputs.reserve(program_.getOutputs().size());
  const auto add = [&](schema::Port::Reader port) {
    outputs.push_back(
        {AsString(port.getName()), TypeOf(port), ShapeOf(port), device_->ValueIn(port.getSlot())});
  };
  for (const auto port : program_.getOutputs()) add(port);
  for (const auto state : program_.getStates()) {
    if (state.getUpdate() == schema::StateTensor::Update::REPLACE) add(state.getOutput());
  }
  return outputs;
}

void Session::RunStepsIntoCaller() {
  if (!final_writes_) final_writes_ = FinalWritesOf(program_);
  destinations_.assign(program_.getOutputs().size(), std::nullopt);
  const auto steps = program_.getSteps();
  auto write = final_writes_->begin();
  for (uint32_t i = 0; i < steps.size(); ++i) {
    for (; write != final_writes_->end() && write->step == i; ++write) {
      const schema::Port::Reader port = program_.getOutputs()[write->output];
      TensorView view{AsString(port.getName()), TypeOf(port), ShapeOf(port)};
      const int64_t bytes = values_.at(write->bytes);
      if (bytes <= 0 || bytes >= kMaxTensorBytes || BytesOf(view).size() != bytes) continue;
      void* memory = AskForMemory(write->output, view);
      view.data = memory;
      const auto overlaps = [&](const TensorView* x) {
        return Overlap(BytesOf(*x), BytesOf(view));
      };
      if (memory != nullptr && reinterpret_cast<uintptr_t>(memory) % BytesOf(view.type) == 0 &&
          std::ranges::none_of(matched_, overlaps))
        device_->Place(port.getSlot(), memory);
    }
    RunStep(steps[i]);
  }
}

void* Session::AskForMemory(uint32_t output, const TensorView& view) {
  std::optional<void*>& answer = destinations_[output];
  if (!answer) answer = run_->allocate(output, view);
  return *answer;
}

void Session::Deliver(std::vector<TensorView>& outputs) {
  for (uint32_t i = 0; i < outputs.size(); ++i) {
    void* memory = AskForMemory(i, outputs[i]);
    if (memory == nullptr || memory == outputs[i].data) continue;
    std::ranges::copy(BytesOf(outputs[i]), static_cast<char*>(memory));
    outputs[i].data = memory;
  }
}

void Session::PollCancellation() {
  if (!run_->is_cancelled || std::chrono::steady_clock::now() < next_poll_) return;
  if (run_->is_cancelled()) throw Cancelled();
  next_poll_ = std::chrono::steady_clock::now() + kPollInterval;
}

void Session::BindStates() {
  const auto ports = program_.getStates();
  std::vector<bool> is_bound(symbols_.size());
  const auto bind = [&](schema::Port::Reader port, const std::vector<int64_t>* shape) {
    for (uint32_t d = 0; d < port.getShape().size(); ++d) {
      const auto line = protocol::ExpressionAt(program_, port.getShape()[d]);
      if (line.getOp() != schema::Expression::Op::SYMBOL || is_bound.at(line.getValue())) continue;
      is_bound[line.getValue()] = true;
      if (shape != nullptr) symbols_[line.getValue()] = shape->at(d);
    }
  };
  for (const auto port : program_.getInputs()) bind(port, nullptr);
  for (uint32_t i = 0; i < ports.size(); ++i) {
    if (const auto* shape = transaction_->ShapeOf(i)) bind(ports[i].getInput(), shape);
  }
  bundle_.expressions().Evaluate(symbols_, values_);
  for (uint32_t i = 0; i < ports.size(); ++i) {
    TensorView& view = states_[i];
    view.shape = ShapeOf(ports[i].getInput());
    if (const auto* shape = transaction_->ShapeOf(i); shape != nullptr && *shape != view.shape) {
      throw InvalidInput("the state '", view.name, "' has the shape [", Join(*shape),
                         "], and this run needs [", Join(view.shape), "]");
    }
    view.data = transaction_->DataOf(i, view.shape);
    matched_.push_back(&view);
  }
}

void Session::Extend(schema::Extension::Reader extension) try {
  Require(extension.getState() < states_.size(), "the launch plan has no such state");
  State::Transaction::Rows rows{
      static_cast<const char*>(AddressOf(extension.getRows())), values_.at(extension.getCount()),
      values_.at(extension.getRowBytes()), values_.at(extension.getLength())};
  if (extension.hasPlaces()) {
    rows.sequences = values_.at(extension.getSequences());
    rows.places = static_cast<const int64_t*>(AddressOf(extension.getPlaces()));
  }
  inputs_[absent_.size() + extension.getState()] = transaction_->Extend(extension.getState(), rows);
} catch (const Error& error) {
  throw error.In(AsString(extension.getOrigin()));
}

void Session::CommitStates(std::vector<TensorView>& outputs) {
  std::vector<TensorView> results;
  size_t replaced = program_.getOutputs().size();
  for (const auto state : program_.getStates()) {
    results.push_back(state.getUpdate() == schema::StateTensor::Update::REPLACE
                          ? outputs.at(replaced++)
                          : TensorView{.shape = ShapeOf(state.getOutput())});
  }
  transaction_->Commit(results);
  outputs.resize(program_.getOutputs().size());
}

Error Session::Explain(const BadIndex& fault) const {
  const auto checks = fault.launch.getChecks();
  const uint32_t check = fault.status & protocol::kLastCheck;
  const int64_t code = fault.status >> protocol::kCheckBits;
  if (code == 0 || check >= checks.size())
    return InvalidInput(AsString(fault.launch.getOrigin()), ": an index is out of range");
  const int64_t index = code % 2 == 1 ? code / 2 : -code / 2;
  const std::string value =
      Cat("the index ", index, std::abs(index) == protocol::kMaxReportedIndex ? " or beyond" : "",
          " is out of range");
  if (check == protocol::kLastCheck && checks.size() > check + 1)
    return InvalidInput(AsString(fault.launch.getOrigin()), ": ", value);
  return InvalidInput(AsString(checks[check].getSubject()), ": ", value, " for a dimension of ",
                      values_.at(checks[check].getLimit()));
}

const TensorView& Session::Match(uint32_t input, std::span<const TensorView> inputs) const {
  const schema::Port::Reader port = program_.getInputs()[input];
  const std::string& name = input_names_[input];
  const auto count = std::ranges::count(inputs, name, &TensorView::name);
  if (count == 0 && port.getDefaultWeight() >= 0) return absent_[input];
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

void Session::BindInputs(std::span<const TensorView> inputs) {
  const auto ports = program_.getInputs();
  for (const TensorView& input : inputs) {
    if (std::ranges::count(input_names_, input.name) == 0)
      throw InvalidInput("there is no input '", input.name, "'; the inputs are ",
                         Join(input_names_));
  }
  std::vector<int64_t> default_shape;
  const auto given_shape = [&](uint32_t i) -> const std::vector<int64_t>& {
    return matched_[i] == &absent_[i] ? default_shape = ToVector(ports[i].getDefaultShape())
                                      : matched_[i]->shape;
  };
  // The first input that has an open dimension sets it.
  symbols_.assign(program_.getSymbols().size(), 0);
  matched_.resize(ports.size());
  for (uint32_t i = ports.size(); i-- > 0;) {
    matched_[i] = &Match(i, inputs);
    const std::vector<int64_t>& shape = given_shape(i);
    const auto lines = ports[i].getShape();
    for (size_t d = std::min<size_t>(lines.size(), shape.size()); d-- > 0;) {
      const auto line = protocol::ExpressionAt(program_, lines[d]);
      if (line.getOp() == schema::Expression::Op::SYMBOL)
        symbols_.at(line.getValue()) = std::max<int64_t>(shape[d], 0);
    }
  }
  if (program_.getSeed() >= 0)
    symbols_.at(program_.getSeed()) = protocol::SeedOfRun(seed_, runs_++);
  bundle_.expressions().Evaluate(symbols_, values_);
  for (uint32_t i = 0; i < ports.size(); ++i) {
    if (const std::vector<int64_t> shape = ShapeOf(ports[i]); shape != given_shape(i)) {
      const std::string declared = protocol::DescribeShape(program_, ports[i]);
      const std::string here = "[" + Join(shape) + "]";
      throw InvalidInput("input '", input_names_[i], "' must have the shape ", declared,
                         declared == here ? "" : ", here " + here, ", not [", Join(given_shape(i)),
                         "]");
    }
  }
}

void Session::Refresh(uint32_t symbol) {
  std::optional<std::vector<uint32_t>>& lines = lines_using_.at(symbol);
  if (!lines) lines = bundle_.expressions().LinesUsing(symbol);
  bundle_.expressions().Update(*lines, symbols_, values_);
}

std::vector<int64_t> Session::ShapeOf(schema::Port::Reader port) const {
  std::vector<int64_t> shape;
  shape.reserve(port.getShape().size());
  for (const uint32_t line : port.getShape()) shape.push_back(values_.at(line));
  if (port.getRank() >= 0)
    shape.resize(std::clamp<int64_t>(values_.at(port.getRank()), 0, std::ssize(shape)));
  return shape;
}

void Session::RunSteps(capnp::List<schema::Step>::Reader steps) {
  for (const auto step : steps) RunStep(step);
}

void Session::RunStep(schema::Step::Reader step) {
  PollCancellation();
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
      for (const auto each : step.getAssign()) Refresh(each.getSymbol());
      break;
    case schema::Step::READ:
      Read(step.getRead());
      break;
    case schema::Step::BRANCH:
      RunSteps(values_.at(step.getBranch().getCondition()) > 0 ? step.getBranch().getThen()
                                                               : step.getBranch().getOtherwise());
      break;
    case schema::Step::REPEAT:
      Repeat(step.getRepeat());
      break;
    case schema::Step::MOVE:
      device_->Swap(step.getMove().getFrom(), step.getMove().getTo());
      break;
    case schema::Step::APPEND:
      device_->Append(step.getAppend().getTo(), values_.at(step.getAppend().getOffset()),
                      step.getAppend().getFrom());
      break;
    case schema::Step::EXTEND:
      Extend(step.getExtend());
      break;
    default:
      throw Unsupported("the bundle has a step that this runtime does not know");
  }
}

void Session::Repeat(schema::Step::Repeat::Reader loop) {
  for (uint64_t turn = 1; values_.at(loop.getCondition()) > 0; ++turn) {
    RunSteps(loop.getBody());
    if (turn % kTurnsPerConfirmation == 0) ConfirmWeights();
  }
}

void Session::Read(schema::Step::Read::Reader read) {
  const int64_t* address =
      static_cast<const int64_t*>(AddressOf(read.getBuffer())) + read.getPosition();
  int64_t element = 0;
  std::memcpy(&element, device_->Fetch(address, sizeof(element)).data(), sizeof(element));
  element = std::clamp(element, -kLargestRead, kLargestRead);
  symbols_.at(read.getSymbol()) = std::max<int64_t>(read.getNegate() ? -element : element, 0);
  Refresh(read.getSymbol());
}

// Lists the inputs' shapes, for the message of an error that depends on them.
std::string Session::DescribeInputs() const {
  std::vector<std::string> shapes;
  for (const auto port : program_.getInputs())
    shapes.push_back(Cat("'", AsString(port.getName()), "' [", Join(ShapeOf(port)), "]"));
  // A cache has many tensors of one shape, so the first stands for all.
  if (!states_.empty()) {
    shapes.push_back(Cat("and the state '", states_[0].name, "' [",
                         Join(ShapeOf(program_.getStates()[0].getInput())), "]"));
  }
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
    buffers_.push_back(result.getInPlace()
                           ? device_->ValueIn(result.getSlot())
                           : device_->Reserve(result.getSlot(), values_.at(result.getBytes())));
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
