// Where the user's code has called into the library, for messages.

#ifndef DOPPIO_WORKSPACE_MATH_CALL_SITE_H_
#define DOPPIO_WORKSPACE_MATH_CALL_SITE_H_

#include <string>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/math/symbol.h"

namespace doppio::math {

// Each function makes one. They call each other, so on each thread the
// outermost one counts.
class DOPPIO_EXPORT CallSite {
 public:
  // `function` may be null.
  CallSite(const Location& where, const char* function);
  CallSite(const Operand& operand, const char* function)
      : CallSite(operand.where, function) {}
  // For another language. It counts in place of all outer ones, and its line
  // may be empty.
  explicit CallSite(std::string line);
  // Hides all outer ones, while a function of the user's runs.
  CallSite();
  ~CallSite();
  CallSite(const CallSite&) = delete;
  CallSite& operator=(const CallSite&) = delete;

  // "main.cc:12", or empty.
  static std::string Line();
  // Adds the function and the line to the error's places.
  [[noreturn]] static void Throw(Error error);

 private:
  const CallSite* outer_;
  const std::string* line_ = nullptr;
  const char* function_ = nullptr;
  std::string own_line_;
};

// "main.cc:12", or empty for a location that is.
std::string LineOf(const Location& where);

namespace internal {
[[noreturn]] DOPPIO_EXPORT void Refuse(fmt::string_view format,
                                       fmt::format_args args);
}  // namespace internal

// Fail, with the call site.
template <class... Args>
[[noreturn]] void Refuse(fmt::format_string<Args...> format, Args&&... args) {
  internal::Refuse(format, fmt::make_format_args(args...));
}

}  // namespace doppio::math

#endif  // DOPPIO_WORKSPACE_MATH_CALL_SITE_H_
