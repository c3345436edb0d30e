#include "client/check/turns.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>

#include "client/check/trials.h"
#include "client/check/turn_process.h"

namespace kiln::client {
namespace {

// A turn is long compared with a switch between the processes, and short compared with drifts in
// the machine's speed.
constexpr double kTurnMilliseconds = 20;
constexpr double kShortestRunMilliseconds = 1e-4;
// A run that takes longer than this gains too little from warm caches to be worth a second one.
constexpr double kLongestWarmedMilliseconds = 200;
constexpr size_t kMinRounds = 10;
constexpr std::chrono::seconds kRaceTime(1);
constexpr std::chrono::minutes kLongestTurn(30);

class Racer {
 public:
  // The first run sets up memory, and a short turn is needed to learn the time of a tiny model.
  explicit Racer(Conversation& child) : child_(child) {
    Plan(Turn());
    Plan(Turn());
  }

  double Turn() {
    return child_.Ask({{"do", "turn"}, {"untimed", untimed_}, {"timed", timed_}})
        .fields.at("milliseconds");
  }

 private:
  void Plan(double milliseconds) {
    untimed_ = milliseconds > kLongestWarmedMilliseconds ? 0 : 1;
    timed_ = static_cast<int>(
        std::ceil(kTurnMilliseconds / std::max(kShortestRunMilliseconds, milliseconds)));
  }

  Conversation& child_;
  int untimed_ = 1;
  int timed_ = 1;
};

}  // namespace

Race RaceAgainst(const std::filesystem::path& bundle, const std::string& target,
                 const TestCase& test, int threads, Conversation& peer) {
  Conversation own("the bundle", {"/proc/self/exe", kTurnSubcommand, bundle}, kLongestTurn);
  own.Ask({{"do", "prepare"}}, TrialOf({&test, 1}, threads, false, true, target));
  std::array racers = {Racer(own), Racer(peer)};
  std::array<std::vector<double>, 2> times;
  std::vector<double> speedups;
  const auto end = std::chrono::steady_clock::now() + kRaceTime;
  // The order is reversed after each round, so that a drift favours neither.
  for (size_t round = 0;
       round < kMinRounds || round % 2 == 1 || std::chrono::steady_clock::now() < end; ++round) {
    for (const size_t i : {round % 2, 1 - round % 2}) times[i].push_back(racers[i].Turn());
    speedups.push_back(times[1].back() / times[0].back());
  }
  return {SpreadOf(times[0]), SpreadOf(times[1]), SpreadOf(speedups), std::ssize(speedups)};
}

Spread SpreadOf(std::vector<double> values) {
  const double median = MedianOf(values);
  std::ranges::sort(values);
  const size_t quarter = (values.size() - 1) / 4;
  return {values[quarter], median, values[values.size() - 1 - quarter]};
}

}  // namespace kiln::client
