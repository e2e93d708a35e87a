#include "doppio/python/gil.h"

#include <nanobind/stl/string.h>

#include <string_view>
#include <utility>

#include "doppio/core/internal/text.h"

namespace doppio::python {

namespace nb = nanobind;

Error OperatorException::Keep(const nb::python_error& raised) {
  if (!is_interrupt_) {
    is_interrupt_ = !raised.matches(PyExc_Exception);
    value_ = nb::borrow(raised.value());
    cause_ = Printable(nb::cast<std::string>(CallPython([&] {
      return nb::module_::import_("doppio._exceptions")
          .attr("in_one_line")(value_);
    })));
  }
  return Error(cause_);
}

void OperatorException::Raise() const {
  PyErr_SetObject(value_.type().ptr(), value_.ptr());
  throw nb::python_error();
}

void OperatorException::RaiseInPlaceOf(const Error& error) const {
  if (!value_.is_valid()) return;
  const std::string_view message = error.what();
  if (!is_interrupt_ && message.find(cause_) == message.npos) return;
  const std::string note = error.cause() == cause_
                               ? "Raised in " + Join(error.places(), ": ")
                               : error.what();
  CallPython([&] {
    nb::module_::import_("doppio._exceptions").attr("add_note")(value_, note);
  });
  Raise();
}

void ReleasedGil::CheckSignals() {
  if (exception_.is_interrupt()) throw Interrupted();
  constexpr std::chrono::milliseconds kPeriod(100);
  const Clock::time_point now = Clock::now();
  if (now < next_check_) return;
  // The first call only starts the clock, so a short loop never waits.
  if (std::exchange(next_check_, now + kPeriod) == Clock::time_point()) return;
  if (WithGil(PyErr_CheckSignals) != 0) throw Interrupted();
}

}  // namespace doppio::python
