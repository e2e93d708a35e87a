#ifndef DOPPIO_OPERATORS_KERNELS_TEAM_GRID_H_
#define DOPPIO_OPERATORS_KERNELS_TEAM_GRID_H_

#include <cmath>

#include "doppio/core/parallel.h"

namespace doppio::kernels {

// A thread's place in a grid that shares out the rows and the columns of a
// result.
struct TeamGrid {
  // The grid of least cost(down, across), which is the time of the slowest
  // thread if so many share the rows and so many the columns.
  template <class Cost>
  static TeamGrid Cheapest(const Team& team, const Cost& cost) {
    if (team.size == 1) return {};
    int across = 1;
    double least = INFINITY;
    for (int tried = 1; tried <= team.size; ++tried) {
      if (team.size % tried != 0) continue;
      const double own = cost(team.size / tried, tried);
      if (own >= least) continue;
      least = own;
      across = tried;
    }
    return {{team.thread / across, team.size / across},
            {team.thread % across, across}};
  }

  Team rows, cols;
};

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_TEAM_GRID_H_
