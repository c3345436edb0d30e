#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <set>
#include <vector>

#include "artifacts/digest.h"

namespace kiln {

// Chooses the cache hits of one build that are compiled again: at random, and so that they make up
// the share, rounded up, of the distinct hits so far.
class Audit {
 public:
  explicit Audit(double share) : share_(share) {}

  double share() const { return share_; }
  // What the build has compiled itself is no hit.
  void Exempt(const Digest& key) { seen_.insert(key); }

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

}  // namespace kiln
