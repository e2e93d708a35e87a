#include "doppio/core/error.h"

#include "doppio/core/text.h"

namespace doppio {
namespace {

// A message quotes names and cells from files, and may have several lines.
std::string PrintableLines(std::string_view text) {
  std::string shown;
  while (true) {
    const size_t end = text.find('\n');
    shown += Printable(text.substr(0, end));
    if (end == std::string_view::npos) return shown;
    shown += '\n';
    text.remove_prefix(end + 1);
  }
}

}  // namespace

void Error::AddContext(std::string_view place) {
  message_ = fmt::format("{}: {}", Printable(place), PrintableLines(message_));
}

void internal::Throw(fmt::string_view format, fmt::format_args args) {
  throw Error(PrintableLines(fmt::vformat(format, args)));
}

}  // namespace doppio
