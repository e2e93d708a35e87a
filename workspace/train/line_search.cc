#include "doppio/workspace/train/line_search.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace doppio::train {
namespace {

// Wolfe's c1 and c2.
constexpr double kSufficientDecrease = 1e-4, kFlatEnough = 0.9;
constexpr int kMostTrials = 30;

// The length at the minimum of the cubic through both points, as a + t (b - a)
// with t in [least, most]. With no such minimum, t is `otherwise`.
double Interpolated(const LinePoint& a, const LinePoint& b, double least,
                    double most, double otherwise) {
  const double width = b.length - a.length;
  const double d1 = a.slope + b.slope - 3 * (b.loss - a.loss) / width;
  const double d2 =
      std::copysign(std::sqrt(d1 * d1 - a.slope * b.slope), width);
  const double t = 1 - (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2);
  return a.length + width * (t > 0 ? std::clamp(t, least, most) : otherwise);
}

}  // namespace

LinePoint SearchLine(const std::function<LinePoint(double length)>& evaluate,
                     const LinePoint& start, double first_length,
                     double rounding) {
  LinePoint best = start;
  // Once there is one, a minimum lies between it and `best`.
  std::optional<LinePoint> bound;
  double length = first_length;
  for (int i = 0; i < kMostTrials; ++i) {
    const double hope = (best.length - length) * best.slope;
    if (!(hope > rounding)) break;
    const LinePoint trial = evaluate(length), before = best;
    const double enough =
        start.loss + kSufficientDecrease * length * start.slope;
    if (trial.loss <= enough && trial.loss < best.loss - rounding) {
      if (std::abs(trial.slope) <= -kFlatEnough * start.slope) return trial;
      if (trial.slope * (length - best.length) > 0) bound = best;
      best = trial;
    } else {
      bound = trial;
    }
    length = bound ? Interpolated(best, *bound, 0.1, 0.9, 0.25)
                   : Interpolated(before, best, 2.1, 10, 10);
  }
  return best;
}

}  // namespace doppio::train
