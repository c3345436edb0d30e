// The choices that the scheduling rules could make differently. Together they are the space that
// tuning searches.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace kiln::compiler {

// The decisions in which a schedule departs from the rules, as a map from name to chosen value.
using Departures = std::map<std::string, int64_t>;

struct Decision {
  int64_t value = 0;
  int64_t by_rule = 0;           // What the rules choose, given the earlier decisions.
  std::vector<int64_t> options;  // In ascending order. They include `value` and `by_rule`.
};

// Makes and records the decisions for one schedule, following the rules except where a departure is
// wanted.
class Decisions {
 public:
  explicit Decisions(Departures wanted = {}) : wanted_(std::move(wanted)) {}

  // Makes the decision `name`. Returns the wanted value if there is one and it is among the
  // options, and otherwise `by_rule`.
  int64_t Make(const std::string& name, int64_t by_rule, std::vector<int64_t> options);
  // Like Make, for a choice between yes and no.
  bool Whether(const std::string& name, bool by_rule) {
    return Make(name, by_rule ? 1 : 0, {0, 1}) == 1;
  }

  // Puts `prefix` before the names of all later decisions, so that a rule can run twice in a
  // kernel.
  void SetPrefix(std::string prefix) { prefix_ = std::move(prefix); }

  // Returns whether any decision so far has gone against the rules.
  bool departs() const;
  // Returns the decisions so far, without those that had only one option.
  const std::map<std::string, Decision>& made() const { return made_; }

 private:
  Departures wanted_;
  std::string prefix_;
  std::map<std::string, Decision> made_;
};

// These build lists of options in ascending order, from `least` to `most` inclusive.
std::vector<int64_t> Between(int64_t least, int64_t most);
std::vector<int64_t> PowersOfTwo(int64_t least, int64_t most);
std::vector<int64_t> DivisorsOf(int64_t number, int64_t least, int64_t most);

}  // namespace kiln::compiler
