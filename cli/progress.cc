#include "doppio/cli/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "doppio/core/internal/text.h"

namespace doppio::cli {
namespace {

constexpr char kEraseLine[] = "\r\033[K";

// fmt::print would throw once the terminal has closed, and so end the run.
void ShowIfPossible(const std::string& text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

int TerminalColumns() {
  winsize size = {};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  return size.ws_col > 0 ? size.ws_col : 80;
}

// "4:05" or "1:04:05".
std::string ClockTime(double seconds) {
  const auto whole = static_cast<int64_t>(std::min(std::ceil(seconds), 1e12));
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600,
                                    whole / 60 % 60, whole % 60);
}

}  // namespace

// Open MPI gives each rank a terminal, wherever its own output goes.
ProgressDisplay::ProgressDisplay()
    : is_terminal_(isatty(STDOUT_FILENO) &&
                   !std::getenv("OMPI_COMM_WORLD_SIZE")) {}

ProgressDisplay::~ProgressDisplay() {
  if (shows_bar_) ShowIfPossible(kEraseLine);
}

void ProgressDisplay::ShowBar(std::string_view unit, int64_t done, int64_t all,
                              const std::string& note) {
  if (!is_terminal_) return;
  const Clock::time_point now = Clock::now();
  const double seconds = std::chrono::duration<double>(now - drawn_at_).count();
  if (drawn_ >= 0 && seconds < 0.1) return;

  std::string text = fmt::format(" {} {} of {}{}", unit, done, all, note);
  // What came before the first call was preparation, or an earlier run.
  if (drawn_ >= 0) {
    const double kept = std::exp(-seconds / 30);
    recent_units_ = recent_units_ * kept + (done - drawn_);
    recent_seconds_ = recent_seconds_ * kept + seconds;
    const double rate = recent_units_ / recent_seconds_;
    text += rate < 1
                ? fmt::format("  {:.1f} s/{}", 1 / rate, unit)
                : fmt::format("  {:.{}f} {}s/s", rate, rate < 10 ? 1 : 0, unit);
    text += fmt::format("  {} left", ClockTime((all - done) / rate));
  }
  drawn_at_ = now;
  drawn_ = done;

  // A line that wrapped could not be erased.
  const int columns = TerminalColumns() - 1;
  const int width = std::clamp<int>(columns - text.size() - 2, 0, 20);
  const auto filled =
      static_cast<size_t>(static_cast<double>(done) / all * width);
  text = "[" + std::string(filled, '=') + std::string(width - filled, ' ') +
         "]" + text;
  ShowIfPossible(kEraseLine + text.substr(0, columns));
  shows_bar_ = true;
}

void ProgressDisplay::ShowBar(const FitProgress& progress) {
  if (!is_terminal_) return;
  ShowBar("step", progress.step, progress.last_step,
          fmt::format("  loss {:.4g}", progress.loss));
}

void ProgressDisplay::Say(const std::string& line) {
  ShowIfPossible(fmt::format("{}{}\n", is_terminal_ ? kEraseLine : "",
                             PrintableLines(line)));
  shows_bar_ = false;
}

}  // namespace doppio::cli
