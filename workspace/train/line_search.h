// A line search for the strong Wolfe conditions (Nocedal and Wright, 3.5).

#ifndef DOPPIO_WORKSPACE_TRAIN_LINE_SEARCH_H_
#define DOPPIO_WORKSPACE_TRAIN_LINE_SEARCH_H_

#include <functional>

namespace doppio::train {

// A function of the length of a step. The loss is infinite outside its domain.
struct LinePoint {
  double length = 0, loss = 0, slope = 0;
};

// Returns a point that meets the conditions, or else the lowest that it has
// found with a sufficient decrease. That is `start`, whose length is 0, if the
// loss cannot be lowered by more than `rounding`.
LinePoint SearchLine(const std::function<LinePoint(double length)>& evaluate,
                     const LinePoint& start, double first_length,
                     double rounding);

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_LINE_SEARCH_H_
