#include "doppio/core/error.h"

#include "doppio/core/internal/text.h"

namespace doppio {

Error::Error(std::string_view cause, ErrorCode code)
    : code_(code), cause_(PrintableLines(cause)), message_(cause_) {}

void Error::AddContext(std::string_view place) {
  places_.insert(places_.begin(), Printable(place));
  message_ = fmt::format("{}: {}", places_.front(), message_);
}

void internal::Throw(ErrorCode code, fmt::string_view format,
                     fmt::format_args args) {
  throw Error(fmt::vformat(format, args), code);
}

}  // namespace doppio
