#ifndef DOPPIO_CLI_PROGRESS_H_
#define DOPPIO_CLI_PROGRESS_H_

#include <chrono>
#include <string>

#include "doppio/workspace/train/fit.h"

namespace doppio::cli {

// The lines of `doppio train`, and on a terminal a bar below them.
class ProgressDisplay {
 public:
  ProgressDisplay();

  void ShowBar(const FitProgress& progress);
  void Say(const std::string& line) const;

 private:
  using Clock = std::chrono::steady_clock;

  bool is_terminal_;
  Clock::time_point next_drawing_ = {};
};

}  // namespace doppio::cli

#endif  // DOPPIO_CLI_PROGRESS_H_
