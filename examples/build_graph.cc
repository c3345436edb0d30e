// Builds a small network in code, compiles it and runs it. The `kiln` command must be on PATH.

#include <kiln/kiln.h>

#include <iostream>

int main() try {
  kiln::Graph graph;
  const kiln::Value bits = graph.Input<float>("bits", {"batch", 2});
  const kiln::Value sums = graph.Op("Gemm", {bits, graph.Constant({2, 2}, kiln::Floats{1, 1, 1, 1}),
                                             graph.Constant({2}, kiln::Floats{0, -1})});
  const kiln::Value weights = graph.Constant({1, 2}, kiln::Floats{1, -2});
  graph.Output("xor", graph.Op("Gemm", {graph.Op("Relu", {sums}), weights}, {{"transB", 1}}));
  kiln::Compile(graph, "xor.kiln");

  kiln::Session session("xor.kiln");
  const std::vector<float> pairs = {0, 0, 0, 1, 1, 0, 1, 1};
  const auto outputs = session.Run({{"bits", {{4, 2}, pairs}}});
  for (size_t row = 0; const float result : outputs.at("xor").As<float>()) {
    std::cout << pairs[2 * row] << " xor " << pairs[2 * row + 1] << " = " << result << "\n";
    ++row;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
