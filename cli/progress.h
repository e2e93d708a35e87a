#ifndef DOPPIO_CLI_PROGRESS_H_
#define DOPPIO_CLI_PROGRESS_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "doppio/workspace/train/fit.h"

namespace doppio::cli {

// The lines of a long command, and on a terminal a bar below them.
class ProgressDisplay {
 public:
  ProgressDisplay();
  ~ProgressDisplay();  // Erases the bar.

  // With the rate and the time left, once two calls have shown them.
  void ShowBar(std::string_view unit, int64_t done, int64_t all,
               const std::string& note = "");
  void ShowBar(const FitProgress& progress);
  void Say(const std::string& line);

 private:
  using Clock = std::chrono::steady_clock;

  bool is_terminal_, shows_bar_ = false;
  Clock::time_point drawn_at_ = {};
  int64_t drawn_ = -1;  // What was done by then.
  // Sums that fade, so that the rate is that of the last half minute or so.
  double recent_units_ = 0, recent_seconds_ = 0;
};

}  // namespace doppio::cli

#endif  // DOPPIO_CLI_PROGRESS_H_
