#ifndef DOPPIO_CORE_ERROR_H_
#define DOPPIO_CORE_ERROR_H_

#include <fmt/core.h>

#include <exception>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/core/export.h"

namespace doppio {

// What kind of thing went wrong. Programs tell errors apart by this, because
// the wording of a message may change.
enum class ErrorCode {
  // Any mistake in a net, its inputs or an option that has no code below.
  kInvalid = 1,
  // No blob, operator or device has that name.
  kNotFound,
  // The system could not read or write a file.
  kFile,
  kOutOfMemory,
  // A check such as EnforceFinite met an infinity or a NaN.
  kNotFinite,
  // A matrix is singular, or not positive definite where it must be.
  kSingular,
  // An index or a label is out of range.
  kOutOfRange,
  // A gradient was asked for that an operator does not have.
  kNoGradient,
};

// The one exception that the library throws.
class DOPPIO_EXPORT Error : public std::exception {
 public:
  explicit Error(std::string_view cause, ErrorCode code = ErrorCode::kInvalid);

  // Says where it happened, outside all the places that it has so far.
  void AddContext(std::string_view place);

  ErrorCode code() const { return code_; }
  // The message without its places.
  const std::string& cause() const { return cause_; }
  // From the outermost inwards, such as a file and then an operator.
  const std::vector<std::string>& places() const { return places_; }
  // "place: place: cause"
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  ErrorCode code_;
  std::string cause_, message_;
  std::vector<std::string> places_;
};

namespace internal {
[[noreturn, gnu::cold]] DOPPIO_EXPORT void Throw(ErrorCode code,
                                                 fmt::string_view format,
                                                 fmt::format_args args);
}  // namespace internal

// Throws an Error. The message names the cause and the values.
template <class... Args>
[[noreturn]] void Fail(ErrorCode code, fmt::format_string<Args...> format,
                       Args&&... args) {
  internal::Throw(code, format, fmt::make_format_args(args...));
}
template <class... Args>
[[noreturn]] void Fail(fmt::format_string<Args...> format, Args&&... args) {
  internal::Throw(ErrorCode::kInvalid, format, fmt::make_format_args(args...));
}

// Calls `body`, and adds `place` to an Error that it throws.
template <class Body>
decltype(auto) InContext(std::string_view place, Body&& body) {
  try {
    return body();
  } catch (Error& error) {
    error.AddContext(place);
    throw;
  }
}

}  // namespace doppio

// Fails unless `condition` holds, with the arguments of Fail. The message costs
// nothing until then.
#define DOPPIO_ENFORCE(condition, ...) \
  do {                                 \
    if (!(condition)) [[unlikely]] {   \
      ::doppio::Fail(__VA_ARGS__);     \
    }                                  \
  } while (false)

#endif  // DOPPIO_CORE_ERROR_H_
