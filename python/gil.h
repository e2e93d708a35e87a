// Giving up Python's global interpreter lock, and taking it back.

#ifndef DOPPIO_PYTHON_GIL_H_
#define DOPPIO_PYTHON_GIL_H_

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <chrono>
#include <string>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/interrupt.h"

namespace doppio::python {

// For any call into Python that may wait for the GIL. Once the interpreter is
// ending, Python before 3.14 ends such a thread with pthread_exit, whose
// unwinding would abort the process at nanobind's first noexcept function. The
// thread sleeps until the exit instead, as it does in later versions.
template <class Call>
auto CallPython(const Call& call) {
  try {
    return call();
  } catch (const abi::__forced_unwind&) {
    while (true) pause();
  }
}

// The last exception from an operator written in Python. The library carries
// only Errors, and copies some, so the exception waits here for the Error that
// stands for it. Only is_interrupt may be called without the GIL.
class OperatorException {
 public:
  // Returns the Error to throw in its place.
  Error Keep(const nanobind::python_error& raised);
  // Such as KeyboardInterrupt, which the library must not take for a result.
  bool is_interrupt() const { return is_interrupt_; }
  [[noreturn]] void Raise() const;
  // Raises it, with the operator's place as a note, if `error` comes from it.
  void RaiseInPlaceOf(const Error& error) const;

 private:
  nanobind::object value_;
  std::string cause_;
  bool is_interrupt_ = false;
};

// While one exists, its thread does not hold the GIL.
class ReleasedGil {
 public:
  // What CheckSignals throws. Python's exception is set or kept by then.
  struct Interrupted {};

  explicit ReleasedGil(OperatorException& exception)
      : exception_(exception), state_(PyEval_SaveThread()) {
    current = this;
  }
  ~ReleasedGil() { Acquire(); }
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;

  // Null unless this thread has given up the GIL by way of one.
  static ReleasedGil* Current() { return current; }
  OperatorException& exception() const { return exception_; }

  // Holds the GIL for one call.
  template <class Call>
  auto WithGil(const Call& call) {
    struct Releaser {
      ~Releaser() {
        PyEval_SaveThread();
        current = gil;
      }
      ReleasedGil* gil;
    };
    Acquire();
    const Releaser releaser = {this};
    return CallPython(call);
  }

  // Runs Python's signal handlers, but seldom, since the GIL may be busy.
  void CheckSignals();

 private:
  using Clock = std::chrono::steady_clock;

  void Acquire() {
    current = nullptr;
    CallPython([&] { PyEval_RestoreThread(state_); });
  }

  static inline thread_local ReleasedGil* current = nullptr;
  OperatorException& exception_;
  PyThreadState* state_;
  Clock::time_point next_check_ = {};
};

// Calls body(ReleasedGil&). Ctrl-C stops the loops of runs in it.
template <class Body>
auto WithoutGil(const Body& body) {
  OperatorException exception;
  try {
    ReleasedGil gil(exception);
    const InterruptHook hook([&gil] { gil.CheckSignals(); });
    return body(gil);
  } catch (const ReleasedGil::Interrupted&) {
    if (exception.is_interrupt()) exception.Raise();
    throw nanobind::python_error();
  } catch (const Error& error) {
    exception.RaiseInPlaceOf(error);
    throw;
  }
}

}  // namespace doppio::python

#endif  // DOPPIO_PYTHON_GIL_H_
