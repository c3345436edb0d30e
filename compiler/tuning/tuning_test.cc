#include <gmock/gmock.h>

#include <cmath>

#include "base/message.h"
#include "compiler/tuning/search.h"
#include "compiler/tuning/tournament.h"

namespace kiln::compiler {
namespace {

// Simulates a machine whose speed drifts, and that stalls now and then.
class NoisyClock {
 public:
  NoisyClock(uint64_t seed, std::vector<double> times) : random_(seed), times_(std::move(times)) {}

  double operator()(size_t entrant) {
    pace_ *= std::exp(0.02 * normal_(random_));
    return times_[entrant] * pace_ * (1 + 0.02 * normal_(random_)) * (random_() % 20 == 0 ? 2 : 1);
  }

 private:
  std::mt19937_64 random_;
  std::normal_distribution<double> normal_;
  std::vector<double> times_;
  double pace_ = 1;
};

// Returns how many of a thousand tournaments `entrant` wins.
int WinsOf(size_t entrant, size_t champion, const std::vector<double>& times) {
  int wins = 0;
  for (uint64_t seed = 0; seed < 1000; ++seed)
    wins +=
        RunTournament(times.size(), champion, NoisyClock(seed, times)).champion == entrant ? 1 : 0;
  return wins;
}

TEST(Tournament, LuckSeldomBeatsTheChampion) {
  EXPECT_GE(WinsOf(0, 0, std::vector(12, 1.0)), 980);
  EXPECT_EQ(WinsOf(1, 1, {1, 0.9, 0.95, 0.95, 0.95, 0.95}), 1000);
}

TEST(Tournament, AClearGainWins) {
  EXPECT_GE(WinsOf(3, 0, {1, 1.2, 3, 0.9, 1, 1.02}), 930);
  EXPECT_GE(WinsOf(0, 1, {1, 1.1, 1.3}), 930);
}

TEST(Tournament, AGainOfAFractionOfAPercentIsNotKept) {
  const Standings standings =
      RunTournament(3, 0, [](size_t i) { return std::array{2., 1.99, 4.}[i]; });
  EXPECT_EQ(standings.champion, 0);
  EXPECT_THAT(standings.ratios, testing::ElementsAre(1, 0.995, 2));
  EXPECT_EQ(standings.seconds, 2);
}

// A kernel with some decisions of eight options each, which is best when all are 5.
class Searching : public testing::Test {
 protected:
  void Measure(const Departures& departures) {
    Decisions& decisions = measured_.emplace_back(departures);
    for (int i = 0; i < decisions_; ++i) decisions.Make(Cat("d", i), 0, Between(0, 7));
  }

  static double RatioOf(const Decisions& decisions) {
    double ratio = 1;
    for (const auto& [name, decision] : decisions.made()) ratio += std::abs(decision.value - 5);
    return ratio;
  }

  std::vector<Departures> Round(const std::vector<Departures>& seeds = {},
                                const std::vector<Departures>& lessons = {}) {
    if (measured_.empty()) Measure({});
    Draft<schema::TuningHistory> history;
    auto list = history->initCandidates(measured_.size());
    for (uint32_t i = 0; i < list.size(); ++i) {
      WriteCandidate(measured_[i], list[i]);
      list[i].setRatio(RatioOf(measured_[i]));
    }
    std::vector<Departures> proposed = search_.Propose(*history, seeds, lessons, 10);
    for (const Departures& each : proposed) Measure(each);
    return proposed;
  }

  double Best() const { return RatioOf(std::ranges::min(measured_, {}, RatioOf)); }

  int decisions_ = 5;
  Search search_{1};
  std::vector<Decisions> measured_;
};

TEST_F(Searching, FindsTheBestOfThirtyThousandInAFewHundred) {
  for (int round = 0; round < 40; ++round) Round();
  EXPECT_EQ(Best(), 1);
}

TEST_F(Searching, EndsWhenAllIsTriedAndRepeatsNothingAfterARestart) {
  decisions_ = 1;
  EXPECT_EQ(Round().size(), 7);
  search_ = Search(2);
  EXPECT_LE(Round().size(), 1);  // The departure that names the rule's own value.
  EXPECT_THAT(Round(), testing::IsEmpty());
}

TEST_F(Searching, TriesSeedsFirstAndLearnsFromOtherKernels) {
  const Departures seed = {{"d0", 1}, {"d1", 2}, {"d4", 3}};
  EXPECT_EQ(Round({seed})[0], seed);
  const Departures lesson = {{"d0", 5}, {"d1", 5}, {"d2", 5}, {"d3", 5}, {"d4", 5}, {"other", 1}};
  for (int round = 0; round < 3; ++round) Round({}, {lesson});
  EXPECT_EQ(Best(), 1);
}

}  // namespace
}  // namespace kiln::compiler
