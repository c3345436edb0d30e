#include "client/check/test_sizes.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <set>
#include <vector>

#include "base/message.h"
#include "protocol/bundle/describe.h"
#include "runtime/expressions.h"

namespace kiln::client {
namespace {

using ExpressionOp = schema::Expression::Op;
using SymbolSet = std::set<uint32_t>;

constexpr int64_t kEverySizeUpTo = 64;
constexpr int64_t kLargestSize = int64_t{1} << 16;
constexpr double kMostInputElements = 1 << 23;
// This bounds the time of a search on any model, to about a second.
constexpr int64_t kMostLinesEvaluated = 300'000'000;

// The first place in the launch plan that a choice of sizes does not suit.
struct Obstacle {
  int64_t place = std::numeric_limits<int64_t>::max();
  SymbolSet symbols;    // The inputs' symbols that it depends on.
  std::string message;  // Empty if the run would go on, with an empty tensor.

  bool exists() const { return place != std::numeric_limits<int64_t>::max(); }
};

class SizeSearch {
 public:
  SizeSearch(schema::Program::Reader program, const SymbolSizes& given, int64_t preferred)
      : program_(program),
        expressions_(program.getExpressions()),
        preferred_(preferred),
        sizes_(given) {
    for (const auto port : program.getInputs()) {
      for (const uint32_t index : port.getShape()) {
        const auto line = protocol::ExpressionAt(program, index);
        if (line.getOp() == ExpressionOp::SYMBOL &&
            sizes_.try_emplace(line.getValue(), preferred).second)
          free_.insert(line.getValue());
      }
    }
    for (uint32_t symbol = 0; symbol < program.getSymbols().size(); ++symbol)
      lines_using_.push_back(expressions_.LinesUsing(symbol));
    for (int64_t size = 1; size <= kLargestSize; size += size < kEverySizeUpTo ? 1 : size)
      candidates_.insert(size);
    // A size that a model insists on is usually one of its constants, or that times a stride.
    for (const auto line : program.getExpressions()) {
      if (line.getOp() != ExpressionOp::CONSTANT || line.getValue() < -kLargestSize ||
          line.getValue() > kLargestSize)
        continue;
      for (const int64_t stride : {1, 2, 4, 8, 14, 16, 32})
        candidates_.insert(std::max<int64_t>(std::abs(line.getValue()) * stride, 1));
    }
  }

  SymbolSizes Run() && {
    if (free_.empty()) return sizes_;
    for (Obstacle obstacle; (obstacle = FirstObstacle(sizes_)).exists();) {
      std::erase_if(obstacle.symbols, [&](uint32_t symbol) { return !free_.contains(symbol); });
      if (Overcome(obstacle)) continue;
      if (obstacle.message.empty()) {
        accepted_.insert(obstacle.place);
      } else if (obstacle.symbols.empty()) {
        break;
      } else {
        throw Unsupported(
            "no sizes were found for its open dimensions, so give them with --at, or "
            "test_dims in a fleet file: ",
            obstacle.message);
      }
    }
    return sizes_;
  }

 private:
  // Changes the sizes so that the plan gets past the obstacle, and returns whether that is
  // possible. It tries each of the obstacle's symbols alone, and then all of them together.
  bool Overcome(const Obstacle& obstacle) {
    std::vector<SymbolSet> moves;
    for (const uint32_t symbol : obstacle.symbols) moves.push_back({symbol});
    if (moves.size() > 1) moves.push_back(obstacle.symbols);
    const auto adopt = [&](const SymbolSet& symbols, int64_t size) {
      SymbolSizes sizes = sizes_;
      for (const uint32_t symbol : symbols) sizes[symbol] = size;
      if (lines_evaluated_ > kMostLinesEvaluated || FirstObstacle(sizes).place <= obstacle.place)
        return false;
      sizes_ = sizes;
      return true;
    };
    // Sizes below the preferred one test less, so they come last.
    std::vector<int64_t> sizes(candidates_.begin(), candidates_.end());
    std::ranges::rotate(sizes, std::ranges::lower_bound(sizes, preferred_));
    for (const int64_t size : sizes) {
      for (SymbolSet& move : moves) {
        if (!adopt(move, size)) continue;
        if (move.size() > 1)
          std::erase_if(move, [&](uint32_t one) { return adopt({one}, preferred_); });
        // The smallest image that is not empty has one patch, which tests too little.
        if (obstacle.message.empty()) adopt(move, 2 * size);
        return true;
      }
    }
    return false;
  }

  Obstacle FirstObstacle(const SymbolSizes& sizes) {
    symbols_.assign(program_.getSymbols().size(), 0);
    for (const auto& [symbol, size] : sizes) symbols_.at(symbol) = size;
    unknown_.assign(program_.getExpressions().size(), false);
    lines_evaluated_ += std::ssize(unknown_);
    place_ = 0;
    obstacle_ = {};
    const std::optional<Error> overflow = RefusalOf([&] {
      expressions_.Evaluate(symbols_, values_);
      if (sizes != sizes_ && InputElements() > kMostInputElements) obstacle_.place = -1;
      Walk(program_.getSteps(), true);
    });
    return overflow ? Obstacle{-1, free_, overflow->what()} : obstacle_;
  }

  double InputElements() const {
    double total = 0;
    for (const auto port : program_.getInputs()) {
      double elements = 1;
      for (const uint32_t line : port.getShape()) elements *= static_cast<double>(values_.at(line));
      total += elements;
    }
    return total;
  }

  // Follows the steps as a run would. What depends on data or on a loop is unknown, and passes.
  // Steps that are not `reached` are only counted, so that a place has the same number for all
  // sizes.
  void Walk(capnp::List<schema::Step>::Reader steps, bool reached) {
    const auto holds = [&](uint32_t line, bool wanted) {
      return reached && !unknown_.at(line) && (values_.at(line) > 0) == wanted;
    };
    for (const auto step : steps) {
      if (obstacle_.exists()) return;
      if (step.isRequire()) {
        Expect(reached, step.getRequire().getAtLeastZero(), 0, step.getRequire().getMessage());
      } else if (step.isLaunch()) {
        for (const auto result : step.getLaunch().getResults())
          Expect(reached && !result.getInPlace(), result.getBytes(), 1, "");
      } else if (step.isRead()) {
        Forget(step.getRead().getSymbol());
      } else if (step.isAssign()) {
        Assign(step.getAssign(), reached);
      } else if (step.isBranch()) {
        const uint32_t condition = step.getBranch().getCondition();
        const bool otherwise = holds(condition, false);
        Walk(step.getBranch().getThen(), holds(condition, true));
        Walk(step.getBranch().getOtherwise(), otherwise);
      } else if (step.isRepeat()) {
        Walk(step.getRepeat().getBody(), false);
      }
    }
  }

  void Assign(capnp::List<schema::Assignment>::Reader assignments, bool reached) {
    for (const auto each : assignments) {
      if (!reached || unknown_.at(each.getValue())) Forget(each.getSymbol());
      symbols_.at(each.getSymbol()) = values_.at(each.getValue());
    }
    for (const auto each : assignments)
      expressions_.Update(lines_using_.at(each.getSymbol()), symbols_, values_);
  }

  void Forget(uint32_t symbol) {
    for (const uint32_t line : lines_using_.at(symbol)) unknown_[line] = true;
  }

  void Expect(bool reached, uint32_t line, int64_t least, capnp::Text::Reader message) {
    const int64_t place = place_++;
    if (!reached || obstacle_.exists() || unknown_.at(line) || values_.at(line) >= least ||
        accepted_.contains(place))
      return;
    obstacle_ = {place, {}, AsString(message)};
    for (const uint32_t symbol : free_) {
      if (std::ranges::binary_search(lines_using_.at(symbol), line))
        obstacle_.symbols.insert(symbol);
    }
  }

  schema::Program::Reader program_;
  runtime::Expressions expressions_;
  int64_t preferred_;
  SymbolSizes sizes_;
  SymbolSet free_;
  std::vector<std::vector<uint32_t>> lines_using_;  // By symbol.
  std::set<int64_t> candidates_;
  std::set<int64_t> accepted_;  // The places of tensors that are empty at any size.
  int64_t lines_evaluated_ = 0;

  // The state of one walk.
  std::vector<int64_t> symbols_;
  std::vector<int64_t> values_;
  std::vector<bool> unknown_;  // By line.
  int64_t place_ = 0;
  Obstacle obstacle_;
};

}  // namespace

SymbolSizes ChooseSizes(schema::Program::Reader program, const SymbolSizes& given,
                        int64_t preferred) {
  return SizeSearch(program, given, preferred).Run();
}

}  // namespace kiln::client
