// The places where the scheduling rules could go another way, which is the space that tuning
// searches.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace kiln {

// By name, the decisions in which a schedule departs from the rules.
using Departures = std::map<std::string, int64_t>;

struct Decision {
  int64_t value = 0;
  int64_t by_rule = 0;           // Given the decisions before it.
  std::vector<int64_t> options;  // Ascending. Both of the above are among them.
};

class Decisions {
 public:
  explicit Decisions(Departures wanted = {}) : wanted_(std::move(wanted)) {}

  // The wanted value if it is one of the options, and otherwise the rule's.
  int64_t Make(const std::string& name, int64_t by_rule, std::vector<int64_t> options);
  // Without those that had only one option.
  const std::map<std::string, Decision>& made() const { return made_; }

 private:
  Departures wanted_;
  std::map<std::string, Decision> made_;
};

// Both ends are included.
std::vector<int64_t> Between(int64_t least, int64_t most);
std::vector<int64_t> PowersOfTwo(int64_t least, int64_t most);
std::vector<int64_t> DivisorsOf(int64_t number, int64_t least, int64_t most);

}  // namespace kiln
