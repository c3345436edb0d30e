#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <map>
#include <memory>
#include <sstream>
#include <variant>

#include "kiln/tensor.h"

namespace kiln::inline v1 {

// A fixed size, or the name of a size that is known only at run time.
using Dimension = std::variant<int64_t, std::string>;
using Ints = std::vector<int64_t>;
using Floats = std::vector<float>;
using Attributes = std::map<std::string, std::variant<int64_t, double, std::string, Ints, Floats>>;

// An input, a constant or a result in one graph. Pass `Value()` to omit an optional operand.
class Value {
  friend class Graph;
  std::string name_;
  std::shared_ptr<const int> graph_;
};

// Builds a model from ONNX operators. Types and shapes are checked only when it is compiled.
class Graph {
 public:
  explicit Graph(int opset = 21) : opset_(std::make_shared<const int>(opset)) {}
  Graph(Graph&&) = default;
  Graph& operator=(Graph&&) = default;

  template <typename T>
  Value Input(const std::string& name, const std::vector<Dimension>& shape) {
    inputs_.push_back(TypeText(TypeOf<T>(), shape) + " " + Text(name));
    return Named(name);
  }

  // Adds a constant, with a copy of `elements`. Throws if their number does not match the shape.
  template <std::ranges::contiguous_range Range>
  Value Constant(const Ints& shape, const Range& elements) {
    const ElementType type = TypeOf<std::ranges::range_value_t<Range>>();
    const Tensor tensor(shape, elements);
    Value value = Named("constant " + std::to_string(constants_.size()));
    constants_.push_back({TypeText(type, {shape.begin(), shape.end()}) + " " + Text(value.name_),
                          {static_cast<const char*>(tensor.data()), tensor.size() * type.bytes}});
    return value;
  }

  // Adds a node with one result. `type` is the name of an ONNX operator, such as "Relu".
  Value Op(const std::string& type, const std::vector<Value>& operands,
           const Attributes& attributes = {}) {
    return OpWithResults(1, type, operands, attributes)[0];
  }

  // Adds a node with `count` results. Error messages name a node by its type and its number, which
  // counts from 0, as in "Relu 3".
  std::vector<Value> OpWithResults(size_t count, const std::string& type,
                                   const std::vector<Value>& operands,
                                   const Attributes& attributes = {}) {
    const std::string node = Word(type) + " " + std::to_string(nodes_.size());
    std::vector<Value> results;
    for (size_t i = 0; i < count; ++i) results.push_back(Named(node + ":" + std::to_string(i)));
    std::vector<std::string> settings;
    for (const auto& [name, value] : attributes)
      settings.push_back(Word(name) + std::visit([](auto& x) { return Setting(x); }, value));
    nodes_.push_back("[" + Text(node) + "] " + Names(results) + " = " + type +
                     (settings.empty() ? "" : "<" + Join(settings) + ">") + "(" + Names(operands) +
                     ")");
    return results;
  }

  void Output(const std::string& name, const Value& value) {
    nodes_.push_back(Text(name) + " = Identity(" + Names({value}) + ")");
    outputs_.push_back(Text(name));
  }

  // Writes the model in ONNX's text format to `path`, which should end in .onnxtxt. The constants
  // go into a second file, whose name is `path` with ".data" added.
  void Save(const std::filesystem::path& path) const {
    const std::filesystem::path data_path = path.string() + ".data";
    std::ofstream data(data_path, std::ios::binary);
    std::vector<std::string> initializers;
    for (size_t offset = 0; const auto& [declaration, bytes] : constants_) {
      initializers.push_back(declaration + " = [\"location\": " + Text(data_path.filename()) +
                             ", \"offset\": " + Text(std::to_string(offset)) + "]");
      data << bytes;
      offset += bytes.size();
    }
    std::ofstream text(path);
    text << "<ir_version: 10, opset_import: [\"\": " << std::to_string(*opset_) << "]>\ngraph_ ("
         << Join(inputs_) << ") => (" << Join(outputs_) << ")\n"
         << (initializers.empty() ? "" : "<" + Join(initializers, ",\n ") + ">\n") << "{\n  "
         << Join(nodes_, "\n  ") << "\n}\n";
    if (!data.flush() || !text.flush()) throw Error("cannot write " + path.string());
  }

 private:
  static std::string Join(const std::vector<std::string>& parts, const char* between = ", ") {
    std::string text;
    for (const std::string& part : parts) text += (&part == parts.data() ? "" : between) + part;
    return text;
  }

  static std::string Text(const std::string& name) {
    if (name.find_first_of({'\r', '\0'}) != std::string::npos)
      throw Error("a name has a carriage return or a zero byte");
    return (std::ostringstream() << std::quoted(name)).str();
  }

  static std::string Word(const std::string& word) {
    const auto fits = [](char c) { return std::isalnum(c, std::locale::classic()) || c == '_'; };
    if (word.empty() || !std::ranges::all_of(word, fits))
      throw Error("'" + word + "' is not the name of an operator or an attribute");
    return word;
  }

  static std::string Literal(int64_t number) { return std::to_string(number); }
  static std::string Literal(const std::string& text) { return Text(text); }
  static std::string Literal(float number) {
    std::ostringstream text;
    text.imbue(std::locale::classic());
    text << std::scientific << std::setprecision(8) << number;
    return text.str();
  }

  static std::string Setting(int64_t number) { return " = " + Literal(number); }
  static std::string Setting(double number) { return " = " + Literal(static_cast<float>(number)); }
  static std::string Setting(const std::string& text) { return " = " + Literal(text); }
  template <typename T>
  static std::string Setting(const std::vector<T>& list) {
    std::vector<std::string> parts;
    for (const T number : list) parts.push_back(Literal(number));
    return (std::is_same_v<T, float> ? ": floats = [" : ": ints = [") + Join(parts) + "]";
  }

  static std::string TypeText(const ElementType& type, const std::vector<Dimension>& shape) {
    std::vector<std::string> parts;
    for (const Dimension& each : shape)
      parts.push_back(std::visit([](auto& x) { return Literal(x); }, each));
    return type.name + (shape.empty() ? "" : "[" + Join(parts) + "]");
  }

  Value Named(std::string name) const {
    Value value;
    value.name_ = std::move(name);
    value.graph_ = opset_;
    return value;
  }

  std::string Names(const std::vector<Value>& values) const {
    std::vector<std::string> names;
    for (const Value& value : values) {
      if (value.graph_ && value.graph_ != opset_)
        throw Error("the value '" + value.name_ + "' belongs to another graph");
      names.push_back(Text(value.name_));
    }
    return Join(names);
  }

  std::shared_ptr<const int> opset_;  // Its address tells this graph's values from others.
  std::vector<std::string> inputs_;
  std::vector<std::string> outputs_;
  std::vector<std::string> nodes_;
  std::vector<std::pair<std::string, std::string>> constants_;  // A declaration, and the bytes.
};

}  // namespace kiln::inline v1
