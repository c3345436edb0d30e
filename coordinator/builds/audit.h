#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <set>
#include <vector>

#include "base/digest.h"

namespace kiln::coordinator {

// Chooses which cache hits of one build are compiled again, to check the cache. They are chosen at
// random, and make up the fraction `share`, rounded up, of the distinct hits so far.
class Audit {
 public:
  explicit Audit(double share) : share_(share) {}

  double share() const { return share_; }
  // Excludes a kernel that the build has compiled itself, since that is not a cache hit.
  void Exempt(const Digest& key) { seen_.insert(key); }

  // Returns which of `hits` to compile again. Keys that were seen or exempted earlier are ignored.
  std::set<Digest> Choose(std::vector<Digest> hits) {
    std::erase_if(hits, [&](const Digest& key) { return !seen_.insert(key).second; });
    std::ranges::shuffle(hits, random_);
    hits_ += hits.size();
    constexpr double kRounding = 1e-9;
    const auto due =
        static_cast<size_t>(std::ceil(share_ * static_cast<double>(hits_) - kRounding));
    hits.resize(std::min(hits.size(), due - chosen_));
    chosen_ += hits.size();
    return {hits.begin(), hits.end()};
  }

 private:
  double share_;
  std::set<Digest> seen_;
  size_t hits_ = 0;
  size_t chosen_ = 0;
  std::minstd_rand random_{std::random_device()()};
};

}  // namespace kiln::coordinator
