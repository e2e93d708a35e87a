#include "doppio/core/error.h"

namespace doppio {

void Error::AddContext(std::string_view place) {
  message_ = fmt::format("{}: {}", place, message_);
}

void internal::Throw(fmt::string_view format, fmt::format_args args) {
  throw Error(fmt::vformat(format, args));
}

}  // namespace doppio
