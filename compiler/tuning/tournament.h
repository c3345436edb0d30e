// Picks the fastest of several versions of a kernel from noisy timings.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

namespace kiln::compiler {

// `values` must not be empty.
double Median(std::vector<double> values);

struct Standings {
  std::vector<double> ratios;  // Each entrant's time divided by that of entrant 0.
  size_t champion = 0;         // The entrant that is champion after the tournament.
  double seconds = 0;          // The median time of entrant 0.
};

// Times the entrants in turn, the promising ones more often. `champion` is the best entrant known
// so far. The fastest replaces it only if it also wins a second measurement, of those two alone, by
// more than the noise. `time` runs the given entrant once and returns the seconds that it took.
Standings RunTournament(size_t entrants, size_t champion,
                        const std::function<double(size_t)>& time);

}  // namespace kiln::compiler
