#include "compiler/schedule/decisions.h"

#include <algorithm>

namespace kiln::compiler {

int64_t Decisions::Make(const std::string& name, int64_t by_rule, std::vector<int64_t> options) {
  options.push_back(by_rule);
  std::ranges::sort(options);
  options.erase(std::ranges::unique(options).begin(), options.end());
  if (options.size() == 1) return by_rule;
  const auto wanted = wanted_.find(prefix_ + name);
  const bool departs =
      wanted != wanted_.end() && std::ranges::binary_search(options, wanted->second);
  return (made_[prefix_ + name] = {departs ? wanted->second : by_rule, by_rule, std::move(options)})
      .value;
}

bool Decisions::departs() const {
  return std::ranges::any_of(
      made_, [](const auto& entry) { return entry.second.value != entry.second.by_rule; });
}

std::vector<int64_t> Between(int64_t least, int64_t most) {
  std::vector<int64_t> numbers;
  for (int64_t number = least; number <= most; ++number) numbers.push_back(number);
  return numbers;
}

std::vector<int64_t> PowersOfTwo(int64_t least, int64_t most) {
  std::vector<int64_t> powers;
  for (int64_t power = 1; power <= most; power *= 2) {
    if (power >= least) powers.push_back(power);
  }
  return powers;
}

std::vector<int64_t> DivisorsOf(int64_t number, int64_t least, int64_t most) {
  std::vector<int64_t> divisors = Between(least, std::min(most, number));
  std::erase_if(divisors, [&](int64_t divisor) { return number % divisor != 0; });
  return divisors;
}

}  // namespace kiln::compiler
