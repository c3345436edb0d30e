#pragma once

#include <cstddef>
#include <functional>
#include <vector>

namespace kiln {

// There must be some.
double Median(std::vector<double> values);

struct Standings {
  std::vector<double> ratios;  // Of each entrant's time to that of the first.
  size_t champion = 0;
  double seconds = 0;  // Of the first.
};

// Times the entrants in turn, the promising ones more often. The best takes the champion's place
// only if it also wins a second measurement, of the two alone and by more than the noise. `time`
// gives the seconds of one turn.
Standings HoldContest(size_t entrants, size_t champion, const std::function<double(size_t)>& time);

}  // namespace kiln
