#include "doppio/workspace/math/call_site.h"

#include <string_view>

namespace doppio::math {
namespace {

thread_local const CallSite* innermost_site = nullptr;

}  // namespace

CallSite::CallSite() : outer_(std::exchange(innermost_site, this)) {}

CallSite::CallSite(std::string line) : CallSite() {
  own_line_ = std::move(line);
  line_ = &own_line_;
}

CallSite::CallSite(const Location& where, const char* function) : CallSite() {
  line_ =
      outer_ && outer_->line_ ? outer_->line_ : &(own_line_ = LineOf(where));
  function_ = outer_ && outer_->function_ ? outer_->function_ : function;
}

CallSite::~CallSite() { innermost_site = outer_; }

std::string CallSite::Line() {
  return innermost_site && innermost_site->line_ ? *innermost_site->line_ : "";
}

void CallSite::Throw(Error error) {
  if (innermost_site && innermost_site->function_)
    error.AddContext(innermost_site->function_);
  if (const std::string line = Line(); !line.empty()) error.AddContext(line);
  throw std::move(error);
}

std::string LineOf(const Location& where) {
  if (where.line() == 0) return "";
  const std::string_view file = where.file_name();
  return fmt::format("{}:{}", file.substr(file.rfind('/') + 1), where.line());
}

void internal::Refuse(fmt::string_view format, fmt::format_args args) {
  CallSite::Throw(Error(fmt::vformat(format, args)));
}

}  // namespace doppio::math
