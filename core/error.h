#ifndef DOPPIO_CORE_ERROR_H_
#define DOPPIO_CORE_ERROR_H_

#include <fmt/core.h>

#include <exception>
#include <string>
#include <string_view>
#include <utility>

namespace doppio {

// The one exception that the library throws.
class Error : public std::exception {
 public:
  explicit Error(std::string message) : message_(std::move(message)) {}

  // Says where it happened: the message becomes "place: message".
  void AddContext(std::string_view place);

  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

namespace internal {
[[noreturn, gnu::cold]] void Throw(fmt::string_view format,
                                   fmt::format_args args);
}  // namespace internal

// Throws an Error. The message names the cause and the values.
template <class... Args>
[[noreturn]] void Fail(fmt::format_string<Args...> format, Args&&... args) {
  internal::Throw(format, fmt::make_format_args(args...));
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

// Fails unless `condition` holds. The message costs nothing until then.
#define DOPPIO_ENFORCE(condition, ...) \
  do {                                 \
    if (!(condition)) [[unlikely]] {   \
      ::doppio::Fail(__VA_ARGS__);     \
    }                                  \
  } while (false)

#endif  // DOPPIO_CORE_ERROR_H_
