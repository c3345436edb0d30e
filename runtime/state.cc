#include "runtime/state.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "base/error.h"
#include "base/message.h"
#include "protocol/bundle/describe.h"

namespace kiln::runtime {
namespace {

using Update = schema::StateTensor::Update;

// A tensor as [outer, rows, inner bytes], where the rows are along one of its axes.
struct RowLayout {
  RowLayout(const TensorView& tensor, int64_t axis) : inner(BytesOf(tensor.type)) {
    for (int64_t d = 0; d < std::ssize(tensor.shape); ++d)
      (d < axis ? outer : (d == axis ? rows : inner)) *= tensor.shape[d];
  }

  int64_t outer = 1;
  int64_t rows = 1;
  int64_t inner;
};

// Copies [first, second, bytes] to [second, first, bytes].
void SwapAxes(const void* from, int64_t first, int64_t second, int64_t bytes, char* to) {
  for (int64_t i = 0; bytes > 0 && i < first; ++i) {
    for (int64_t k = 0; k < second; ++k) {
      std::memcpy(to + (k * first + i) * bytes,
                  static_cast<const char*>(from) + (i * second + k) * bytes, bytes);
    }
  }
}

// Returns the axis that is outermost in a tensor's memory.
int64_t OutermostAxis(schema::StateTensor::Reader port) {
  return port.getUpdate() == Update::EXTEND ? port.getAxis() : 0;
}

int64_t CheckedBytes(ElementType type, const std::vector<int64_t>& shape) {
  int64_t bytes = BytesOf(type);
  for (const int64_t extent : shape) {
    Require(extent >= 0 && !__builtin_mul_overflow(bytes, extent, &bytes),
            "a state cannot have the shape [", Join(shape), "]");
  }
  return bytes;
}

}  // namespace

State::Claim::Claim(const State& state) : state_(state) {
  Require(!state.is_in_use_.exchange(true), "the state is in use by another thread");
}

State::State(const Bundle& bundle)
    : bundle_(bundle),
      ports_(bundle.description().getProgram().getStates()),
      tensors_(ports_.size()) {
  for (const auto port : ports_) {
    Require(port.getAxis() < static_cast<int64_t>(port.getInput().getShape().size()) &&
                port.getInput().getShape().size() == port.getOutput().getShape().size(),
            "a state of the bundle is damaged");
  }
}

State::State(const State& other) : State(other.bundle_) {
  const Claim claim(other);
  for (uint32_t i = 0; i < ports_.size(); ++i) {
    tensors_[i].shape = other.tensors_[i].shape;
    if (!tensors_[i].shape) continue;
    const std::string_view bytes = BytesOf(other.ViewOf(i));
    bytes.copy(tensors_[i].memory.Resize(std::ssize(bytes)), bytes.size());
  }
}

// An empty tensor has its fixed dimensions, and 0 for the others.
TensorView State::ViewOf(uint32_t number) const {
  const schema::Port::Reader port = ports_[number].getInput();
  const Tensor& tensor = tensors_[number];
  TensorView view{AsString(port.getName()), protocol::TypeOf(port), {}, tensor.memory.data()};
  for (const uint32_t line : port.getShape()) {
    const auto size = protocol::ExpressionAt(bundle_.description().getProgram(), line);
    view.shape.push_back(size.getOp() == schema::Expression::Op::CONSTANT ? size.getValue() : 0);
  }
  if (tensor.shape) view.shape = *tensor.shape;
  return view;
}

uint32_t State::NumberOf(const std::string& name) const {
  std::vector<std::string> names;
  for (const auto port : ports_) {
    if (names.emplace_back(AsString(port.getInput().getName())) == name) return names.size() - 1;
  }
  throw InvalidInput("there is no state '", name, "'; the states are ", Join(names));
}

void State::Reset() {
  const Claim claim(*this);
  for (Tensor& tensor : tensors_) tensor.shape.reset();
}

int64_t State::Length() const {
  const Claim claim(*this);
  for (uint32_t i = 0; i < ports_.size(); ++i) {
    if (ports_[i].getAxis() >= 0) return ViewOf(i).shape[ports_[i].getAxis()];
  }
  return 0;
}

void State::Truncate(int64_t length) {
  const Claim claim(*this);
  for (uint32_t i = 0; i < ports_.size(); ++i) {
    if (ports_[i].getUpdate() == Update::KEEP) continue;
    const TensorView view = ViewOf(i);
    Require(ports_[i].getAxis() >= 0, "the state '", view.name,
            "' does not grow along one axis, so it cannot be truncated; keep a copy instead");
    const int64_t rows = view.shape[ports_[i].getAxis()];
    Require(length >= 0 && length <= rows, "the state '", view.name, "' has the length ", rows,
            ", and cannot be truncated to ", length);
  }
  for (uint32_t i = 0; i < ports_.size(); ++i) {
    auto& [shape, memory] = tensors_[i];
    if (ports_[i].getUpdate() == Update::KEEP || !shape) continue;
    const RowLayout layout(ViewOf(i), ports_[i].getAxis());
    for (int64_t k = 1; ports_[i].getUpdate() == Update::REPLACE && k < layout.outer; ++k) {
      std::memmove(memory.data() + k * length * layout.inner,
                   memory.data() + k * layout.rows * layout.inner, length * layout.inner);
    }
    (*shape)[ports_[i].getAxis()] = length;
  }
}

TensorView State::Get(const std::string& name) {
  const Claim claim(*this);
  const uint32_t number = NumberOf(name);
  TensorView view = ViewOf(number);
  const int64_t bytes = CheckedBytes(view.type, view.shape);
  char* copy = copy_.Reserve(bytes);
  const RowLayout layout(view, OutermostAxis(ports_[number]));
  if (tensors_[number].shape) {
    SwapAxes(view.data, layout.rows, layout.outer, layout.inner, copy);
  } else {
    std::memset(copy, 0, bytes);
  }
  view.data = copy;
  return view;
}

void State::Set(const TensorView& value) {
  const Claim claim(*this);
  const uint32_t number = NumberOf(value.name);
  const schema::Program::Reader program = bundle_.description().getProgram();
  const schema::Port::Reader port = ports_[number].getInput();
  const auto fits = [&](uint32_t line, int64_t extent) {
    const auto size = protocol::ExpressionAt(program, line);
    return size.getOp() != schema::Expression::Op::CONSTANT || size.getValue() == extent;
  };
  Require(value.type == protocol::TypeOf(port) &&
              std::ranges::equal(ToVector(port.getShape()), value.shape, fits),
          "the state ", protocol::DescribePort(program, port), " cannot be a ", value.type, "[",
          Join(value.shape), "]");
  const int64_t bytes = CheckedBytes(value.type, value.shape);
  Require(value.data != nullptr || bytes == 0, "the state '", value.name, "' has no data");
  const RowLayout layout(value, OutermostAxis(ports_[number]));
  Tensor& tensor = tensors_[number];
  SwapAxes(value.data, layout.outer, layout.rows, layout.inner, tensor.memory.Resize(bytes));
  tensor.shape = value.shape;
}

State::Transaction::~Transaction() {
  for (const auto& [number, offset, bytes] : overwritten_ | std::views::reverse)
    bytes.copy(state_.tensors_[number].memory.data() + offset, bytes.size());
}

const std::vector<int64_t>* State::Transaction::ShapeOf(uint32_t number) const {
  const auto& shape = state_.tensors_.at(number).shape;
  return shape ? &*shape : nullptr;
}

const void* State::Transaction::DataOf(uint32_t number, const std::vector<int64_t>& shape) {
  Tensor& tensor = state_.tensors_.at(number);
  if (tensor.shape) return tensor.memory.data();
  const int64_t bytes = CheckedBytes(protocol::TypeOf(state_.ports_[number].getInput()), shape);
  return std::memset(tensor.memory.Resize(bytes), 0, bytes);
}

// Rows past the tensor's length are not part of it until Commit, so only the others need undoing.
const void* State::Transaction::Extend(uint32_t number, const Rows& rows) {
  Slot& memory = state_.tensors_.at(number).memory;
  const int64_t length = state_.ViewOf(number).shape.at(state_.ports_[number].getAxis());
  char* data = memory.Resize(std::max(length, rows.length) * rows.bytes);
  if (rows.places == nullptr) {
    std::copy_n(rows.data, rows.count * rows.bytes, data + length * rows.bytes);
    return data;
  }
  std::fill_n(data + length * rows.bytes, (rows.length - length) * rows.bytes, 0);
  for (int64_t i = 0; i < rows.count * rows.sequences; ++i) {
    const int64_t place = rows.places[i];
    Require(place >= 0 && place < rows.length, "the index ", place,
            " is out of range for a dimension of ", rows.length);
    const int64_t bytes = rows.bytes / rows.sequences;
    const int64_t offset = place * rows.bytes + i % rows.sequences * bytes;
    if (place < length) overwritten_.push_back({number, offset, std::string(data + offset, bytes)});
    std::copy_n(rows.data + i * bytes, bytes, data + offset);
  }
  return data;
}

// All that can fail comes before the first change.
void State::Transaction::Commit(const std::vector<TensorView>& results) {
  const auto is_replaced = [&](uint32_t i) {
    return state_.ports_[i].getUpdate() == Update::REPLACE;
  };
  std::vector<std::vector<int64_t>> shapes;
  for (uint32_t i = 0; i < results.size(); ++i) {
    shapes.push_back(results[i].shape);
    if (is_replaced(i)) state_.tensors_[i].memory.MakeRoom(std::ssize(BytesOf(results[i])));
  }
  overwritten_.clear();
  for (uint32_t i = 0; i < results.size(); ++i) {
    Tensor& tensor = state_.tensors_[i];
    tensor.shape = std::move(shapes[i]);
    const std::string_view bytes = is_replaced(i) ? BytesOf(results[i]) : std::string_view();
    if (is_replaced(i)) bytes.copy(tensor.memory.Resize(std::ssize(bytes)), bytes.size());
  }
}

}  // namespace kiln::runtime
