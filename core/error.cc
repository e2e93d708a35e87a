#include "doppio/core/error.h"

#include "doppio/core/text.h"

namespace doppio {

void Error::AddContext(std::string_view place) {
  message_ = fmt::format("{}: {}", Printable(place), PrintableLines(message_));
}

void internal::Throw(fmt::string_view format, fmt::format_args args) {
  throw Error(PrintableLines(fmt::vformat(format, args)));
}

}  // namespace doppio
