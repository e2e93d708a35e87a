#include "doppio/cli/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "doppio/core/internal/text.h"

namespace doppio::cli {
namespace {

// fmt::print would throw once the terminal has closed, and so end the run.
void ShowIfPossible(const std::string& text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

}  // namespace

// Open MPI gives each rank a terminal, wherever its own output goes.
ProgressDisplay::ProgressDisplay()
    : is_terminal_(isatty(STDOUT_FILENO) &&
                   !std::getenv("OMPI_COMM_WORLD_SIZE")) {}

void ProgressDisplay::ShowBar(const FitProgress& progress) {
  if (!is_terminal_ || Clock::now() < next_drawing_) return;
  next_drawing_ = Clock::now() + std::chrono::milliseconds(100);
  constexpr int kWidth = 30;
  const auto done = static_cast<size_t>(static_cast<double>(progress.step) /
                                        progress.last_step * kWidth);
  ShowIfPossible(fmt::format("\r\033[K[{:{}}] step {} of {}  loss {:.4g}",
                             std::string(done, '='), kWidth, progress.step,
                             progress.last_step, progress.loss));
}

void ProgressDisplay::Say(const std::string& line) const {
  ShowIfPossible(fmt::format("{}{}\n", is_terminal_ ? "\r\033[K" : "",
                             PrintableLines(line)));
}

}  // namespace doppio::cli
