#include "compiler/onnx/forest.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <set>
#include <utility>

#include "base/error.h"
#include "protocol/bundle/routines.h"

namespace kiln::compiler {
namespace {

// The numbers are those of TreeEnsemble's `nodes_modes`.
enum class Test : uint8_t { kAtMost, kLess, kAtLeast, kGreater, kEqual, kUnequal, kMember, kLeaf };
constexpr std::array<std::string_view, 8> kTestNames = {"BRANCH_LEQ",    "BRANCH_LT", "BRANCH_GTE",
                                                        "BRANCH_GT",     "BRANCH_EQ", "BRANCH_NEQ",
                                                        "BRANCH_MEMBER", "LEAF"};
constexpr int64_t kMaxTreeIndex = std::numeric_limits<int32_t>::max();

class ForestFlattener {
 public:
  explicit ForestFlattener(const ForestAttributes& given) : given_(given) {}

  FlatForest Run() {
    given_.numbers.contains("tree_roots") ? ReadByPosition() : ReadByIds();
    Require(!roots_.empty(), "there is no tree");
    FlatForest flat;
    const auto table = [&](const char* name, ElementType type) -> std::vector<Element>& {
      return (flat.tensors[name] = {type}).data;
    };
    auto& nodes = table("nodes", ElementType::kInt32);
    auto& thresholds = table("thresholds", ElementType::kFloat64);
    auto& starts = table("starts", ElementType::kInt32);
    auto& targets = table("targets", ElementType::kInt32);
    auto& votes = table("votes", ElementType::kFloat64);
    auto& roots = table("roots", ElementType::kInt32);
    flat.facts = {{"depth", Depth()}, {"features", 0},
                  {"width", 0},       {"least_target", kMaxTreeIndex},
                  {"most_votes", 0},  {"has_negative_votes", 0}};
    const auto raise = [&](const char* fact, int64_t value) {
      flat.facts[fact] = std::max(flat.facts[fact], value);
    };
    for (const FlatNode& node : nodes_) {
      for (const int64_t field : {node.feature, node.flags, node.next[0], node.next[1]})
        nodes.push_back({.integer = field});
      thresholds.push_back({.real = node.threshold});
      starts.push_back({.integer = std::ssize(votes)});
      raise("features", node.feature + 1);
      raise("most_votes", std::ssize(node.votes));
      for (const auto& [target, vote] : node.votes) {
        Require(target >= 0 && target < kMaxTreeIndex, "a leaf votes for the target ", target);
        targets.push_back({.integer = target});
        votes.push_back({.real = vote});
        raise("width", target + 1);
        raise("has_negative_votes", vote < 0 ? 1 : 0);
        flat.facts["least_target"] = std::min(flat.facts["least_target"], target);
      }
    }
    starts.push_back({.integer = std::ssize(votes)});
    for (const int64_t root : roots_) roots.push_back({.integer = root});
    for (auto& [name, tensor] : flat.tensors) tensor.shape = {std::ssize(tensor.data)};
    return flat;
  }

 private:
  struct FlatNode {
    int64_t feature = 0;
    int64_t flags = 0;
    std::array<int64_t, 2> next = {};
    double threshold = 0;
    std::vector<std::pair<int64_t, double>> votes;
  };

  size_t Count(const std::string& name) const {
    return given_.numbers.contains(name) ? given_.numbers.at(name).data.size() : 0;
  }

  const Tensor& List(const std::string& name, size_t position) const {
    const std::string& own = Count(name + "_as_tensor") > 0 ? name + "_as_tensor" : name;
    Require(position < Count(own), "the attribute '", name, "' is missing or too short");
    return given_.numbers.at(own);
  }

  double Real(const std::string& name, size_t position) const {
    const Tensor& list = List(name, position);
    return ToReal(list.type, list.data[position]);
  }

  int64_t Integer(const std::string& name, size_t position) const {
    const Tensor& list = List(name, position);
    Require(IsInteger(list.type), "the attribute '", name, "' must hold integers");
    return list.data[position].integer;
  }

  int64_t AddNode() {
    const int64_t position = std::ssize(nodes_);
    nodes_.push_back({.next = {position, position}});
    return position;
  }

  // Every test becomes `x <= threshold` or `x == threshold`, if need be with its outcomes swapped.
  void SetTest(int64_t position, size_t source, Test test, double threshold,
               std::array<int64_t, 2> next) {
    const int64_t feature = Integer("nodes_featureids", source);
    Require(feature >= 0 && feature < kMaxTreeIndex, "a node tests the feature ", feature);
    const std::string missing = "nodes_missing_value_tracks_true";
    const bool nan_passes =
        test == Test::kUnequal || (source < Count(missing) && Integer(missing, source) != 0);
    const bool equality = test >= Test::kEqual;
    const bool swaps = test == Test::kAtLeast || test == Test::kGreater || test == Test::kUnequal;
    const bool strict = test == Test::kLess || test == Test::kAtLeast;
    const double infinity = std::numeric_limits<double>::infinity();
    if (swaps) std::swap(next[0], next[1]);
    FlatNode& node =
        nodes_[position] = {feature,
                            (nan_passes != swaps ? protocol::kNanPasses : 0) |
                                (equality ? protocol::kTestsEquality : 0),
                            next, strict ? std::nextafter(threshold, -infinity) : threshold};
    if (!equality && (std::isnan(threshold) || (strict && threshold == -infinity))) {
      // No number passes such a test, and none equals NaN.
      node.flags |= protocol::kTestsEquality;
      node.threshold = std::nan("");
      if (std::isnan(threshold) && swaps)
        node = {feature,
                protocol::kTestsEquality | (nan_passes ? protocol::kNanPasses : 0),
                {next[1], next[0]},
                threshold};
    }
  }

  // TreeEnsembleClassifier and TreeEnsembleRegressor name each node by its tree and a number.
  void ReadByIds() {
    std::map<std::pair<int64_t, int64_t>, int64_t> positions;
    std::set<int64_t> trees;
    for (size_t i = 0; i < Count("nodes_nodeids"); ++i) {
      const int64_t tree = Integer("nodes_treeids", i);
      Require(positions.emplace(std::pair(tree, Integer("nodes_nodeids", i)), AddNode()).second,
              "tree ", tree, " has the node ", Integer("nodes_nodeids", i), " twice");
      if (trees.insert(tree).second) roots_.push_back(static_cast<int64_t>(i));
    }
    const auto find = [&](int64_t tree, int64_t node) {
      const auto found = positions.find({tree, node});
      Require(found != positions.end(), "tree ", tree, " has no node ", node);
      return found->second;
    };
    Require(given_.modes.size() == nodes_.size(),
            "'nodes_modes' must have one entry for each node");
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const auto* name = std::ranges::find(kTestNames, given_.modes[i]);
      Require(name != kTestNames.end(), "there is no mode '", given_.modes[i], "'");
      const auto test = static_cast<Test>(name - kTestNames.begin());
      if (test == Test::kLeaf) continue;
      const int64_t tree = Integer("nodes_treeids", i);
      SetTest(static_cast<int64_t>(i), i, test, Real("nodes_values", i),
              {find(tree, Integer("nodes_truenodeids", i)),
               find(tree, Integer("nodes_falsenodeids", i))});
    }
    const std::string kind = Count("class_ids") > 0 ? "class_" : "target_";
    for (size_t i = 0; i < Count(kind + "ids"); ++i)
      nodes_[find(Integer(kind + "treeids", i), Integer(kind + "nodeids", i))].votes.emplace_back(
          Integer(kind + "ids", i), Real(kind + "weights", i));
  }

  // TreeEnsemble names tests and leaves by their positions in two lists.
  void ReadByPosition() {
    const auto tests = static_cast<int64_t>(Count("nodes_featureids"));
    const auto leaves = static_cast<int64_t>(Count("leaf_targetids"));
    for (int64_t i = 0; i < tests; ++i) AddNode();
    for (int64_t i = 0; i < leaves; ++i)
      nodes_[AddNode()].votes = {{Integer("leaf_targetids", i), Real("leaf_weights", i)}};
    const auto place = [&](int64_t number, bool is_leaf) {
      Require(number >= 0 && number < (is_leaf ? leaves : tests), "there is no ",
              is_leaf ? "leaf " : "node ", number);
      return is_leaf ? tests + number : number;
    };
    for (size_t i = 0; i < Count("tree_roots"); ++i)
      roots_.push_back(place(Integer("tree_roots", i), false));
    size_t member = 0;
    for (int64_t i = 0; i < tests; ++i) {
      const int64_t yes =
          place(Integer("nodes_truenodeids", i), Integer("nodes_trueleafs", i) != 0);
      const int64_t no =
          place(Integer("nodes_falsenodeids", i), Integer("nodes_falseleafs", i) != 0);
      const int64_t mode = Integer("nodes_modes", i);
      Require(mode >= 0 && mode <= static_cast<int64_t>(Test::kMember), "there is no mode ", mode);
      if (static_cast<Test>(mode) != Test::kMember) {
        SetTest(i, i, static_cast<Test>(mode), Real("nodes_splits", i), {yes, no});
        continue;
      }
      // A set, which a NaN ends, becomes a chain of tests for equality.
      for (int64_t position = i; position != no;) {
        const double value = member < Count("membership_values")
                                 ? Real("membership_values", member++)
                                 : std::nan("");
        const int64_t next = std::isnan(value) ? no : AddNode();
        SetTest(std::exchange(position, next), i, Test::kEqual, value, {yes, next});
      }
    }
  }

  // Visits each node after all that lead to it, which is impossible on a cycle.
  int64_t Depth() const {
    const auto is_leaf = [&](int64_t position) {
      return nodes_[position].next == std::array{position, position};
    };
    std::vector<int64_t> parents(nodes_.size());
    for (int64_t i = 0; i < std::ssize(nodes_); ++i) {
      for (const int64_t next : nodes_[i].next) parents[next] += is_leaf(i) ? 0 : 1;
    }
    std::vector<int64_t> order;
    for (int64_t i = 0; i < std::ssize(nodes_); ++i) {
      if (parents[i] == 0) order.push_back(i);
    }
    std::vector<int64_t> depths(nodes_.size());
    for (size_t done = 0; done < order.size(); ++done) {
      const int64_t position = order[done];
      if (is_leaf(position)) continue;
      for (const int64_t next : nodes_[position].next) {
        depths[next] = std::max(depths[next], depths[position] + 1);
        if (--parents[next] == 0) order.push_back(next);
      }
    }
    Require(order.size() == nodes_.size(), "a tree has a cycle");
    return std::ranges::max(depths);
  }

  const ForestAttributes& given_;
  std::vector<FlatNode> nodes_;
  std::vector<int64_t> roots_;
};

}  // namespace

bool DescribesTrees(std::string_view attribute) {
  return std::ranges::any_of(
      std::array{"nodes_", "class_", "target_", "leaf_", "tree_roots", "membership_values"},
      [&](const char* start) { return attribute.starts_with(start); });
}

FlatForest FlattenForest(const ForestAttributes& attributes) {
  return ForestFlattener(attributes).Run();
}

}  // namespace kiln::compiler
