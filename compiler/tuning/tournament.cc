#include "compiler/tuning/tournament.h"

#include <algorithm>
#include <numeric>
#include <optional>

namespace kiln::compiler {
namespace {

using Timer = std::function<double(size_t)>;

constexpr size_t kHeats = 2;
constexpr size_t kFinals = 5;
constexpr size_t kFinalists = 3;
constexpr double kFarBehind = 1.05;
constexpr double kMinGain = 1.01;
// A sign test, which an equal entrant passes about one time in a hundred whatever the noise is.
constexpr int kPairs = 24;
constexpr int kMaxLosses = 6;
constexpr int kUnbeatenPairs = 12;

// Times the two in pairs. Returns the challenger's time divided by the champion's, or nothing if
// the challenger does not win.
std::optional<double> Duel(size_t champion, size_t challenger, const Timer& time) {
  std::vector<double> ratios;
  int losses = 0;
  for (int pair = 0; pair < (losses == 0 ? kUnbeatenPairs : kPairs); ++pair) {
    // They take turns to go first, so that a drift favours neither.
    const double first = time(pair % 2 == 0 ? challenger : champion);
    const double second = time(pair % 2 == 0 ? champion : challenger);
    ratios.push_back(pair % 2 == 0 ? first / second : second / first);
    if (ratios.back() >= 1 && ++losses > kMaxLosses) return std::nullopt;
  }
  const double ratio = Median(ratios);
  return ratio * kMinGain < 1 ? std::optional(ratio) : std::nullopt;
}

class Tournament {
 public:
  Tournament(size_t entrants, const Timer& time) : time_(time), field_(entrants), times_(entrants) {
    std::iota(field_.begin(), field_.end(), 0);
  }

  void Run(size_t rounds) {
    for (size_t round = 0; round < rounds; ++round) {
      for (const size_t entrant : field_) times_[entrant].push_back(time_(entrant));
      std::ranges::reverse(field_);
    }
  }

  // Noise only adds time, so the best of a few turns is the most reliable.
  double Best(size_t entrant) const {
    return *std::min_element(times_[entrant].begin(), times_[entrant].begin() + kHeats);
  }

  void KeepFinalists(size_t champion) {
    std::ranges::stable_sort(field_, {}, [&](size_t entrant) { return Best(entrant); });
    std::erase_if(field_, [&, place = size_t{0}](size_t entrant) mutable {
      return entrant != 0 && entrant != champion &&
             (++place > kFinalists || Best(entrant) > kFarBehind * Best(champion));
    });
  }

  double RatioOf(size_t entrant) const {
    if (times_[entrant].size() == kHeats) return Best(entrant) / Best(0);
    std::vector<double> ratios;
    std::ranges::transform(times_[entrant], times_[0], std::back_inserter(ratios), std::divides());
    return Median(ratios);
  }

  size_t Leader() const {
    return std::ranges::min(field_, {}, [&](size_t entrant) { return RatioOf(entrant); });
  }
  double seconds() const { return Median(times_[0]); }

 private:
  const Timer& time_;
  std::vector<size_t> field_;
  std::vector<std::vector<double>> times_;
};

}  // namespace

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

Standings RunTournament(size_t entrants, size_t champion, const Timer& time) {
  Tournament tournament(entrants, time);
  tournament.Run(kHeats);
  tournament.KeepFinalists(champion);
  tournament.Run(kFinals);
  Standings standings{{}, champion, tournament.seconds()};
  for (size_t entrant = 0; entrant < entrants; ++entrant)
    standings.ratios.push_back(tournament.RatioOf(entrant));
  const size_t leader = tournament.Leader();
  if (standings.ratios[leader] * kMinGain >= standings.ratios[champion]) return standings;
  if (const std::optional<double> ratio = Duel(champion, leader, time)) {
    if (leader != 0) standings.ratios[leader] = standings.ratios[champion] * *ratio;
    standings.champion = leader;
  }
  return standings;
}

}  // namespace kiln::compiler
