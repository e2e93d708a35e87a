#include "doppio/python/gil.h"

#include <utility>

namespace doppio::python {

void ReleasedGil::CheckSignals() {
  constexpr std::chrono::milliseconds kPeriod(100);
  const Clock::time_point now = Clock::now();
  if (now < next_check_) return;
  // The first call only starts the clock, so a short loop never waits.
  if (std::exchange(next_check_, now + kPeriod) == Clock::time_point()) return;
  if (WithGil(PyErr_CheckSignals) != 0) throw Interrupted();
}

}  // namespace doppio::python
