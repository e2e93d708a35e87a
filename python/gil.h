// Giving up Python's global interpreter lock, and taking it back.

#ifndef DOPPIO_PYTHON_GIL_H_
#define DOPPIO_PYTHON_GIL_H_

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <chrono>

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

// While one exists, its thread does not hold the GIL.
class ReleasedGil {
 public:
  // What CheckSignals throws. Python's exception is set by then.
  struct Interrupted {};

  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ~ReleasedGil() { Acquire(); }
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;

  // Holds the GIL for one call.
  template <class Call>
  auto WithGil(const Call& call) {
    struct Releaser {
      ~Releaser() { PyEval_SaveThread(); }
    };
    Acquire();
    const Releaser releaser;
    return CallPython(call);
  }

  // Runs Python's signal handlers, but seldom, since the GIL may be busy.
  void CheckSignals();

 private:
  using Clock = std::chrono::steady_clock;

  void Acquire() {
    CallPython([&] { PyEval_RestoreThread(state_); });
  }

  PyThreadState* state_;
  Clock::time_point next_check_ = {};
};

// Calls body(ReleasedGil&). Ctrl-C stops the loops of runs in it.
template <class Body>
auto WithoutGil(const Body& body) {
  try {
    ReleasedGil gil;
    const InterruptHook hook([&gil] { gil.CheckSignals(); });
    return body(gil);
  } catch (const ReleasedGil::Interrupted&) {
    throw nanobind::python_error();
  }
}

}  // namespace doppio::python

#endif  // DOPPIO_PYTHON_GIL_H_
