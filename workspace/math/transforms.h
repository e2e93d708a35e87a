// Loops, branches and derivatives of functions of symbols. Each calls its
// function at once, on symbols that stand for any arguments of those types, and
// keeps the operators that it writes. The function may also use symbols from
// outside. Those that it makes are of no use once it has returned.

#ifndef DOPPIO_WORKSPACE_MATH_TRANSFORMS_H_
#define DOPPIO_WORKSPACE_MATH_TRANSFORMS_H_

#include <concepts>
#include <cstdint>
#include <functional>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/export.h"
#include "doppio/workspace/math/symbol.h"

namespace doppio::math {

// A function that takes Symbols, or a fixed number of Symbol, and that returns
// Symbols or one Symbol.
class Body {
 public:
  template <class F>
    requires(!std::same_as<F, Body>)
  Body(F f, Location where = Location::current()) : where_(where) {
    call_ = [f = std::move(f)](const Symbols& x) -> Symbols {
      if constexpr (std::invocable<const F&, const Symbols&>) {
        return Listed(f(x));
      } else {
        return Spread(f, x, std::index_sequence<>());
      }
    };
  }

  Symbols operator()(const Symbols& arguments) const {
    return call_(arguments);
  }
  const Location& where() const { return where_; }

 private:
  static Symbols Listed(const Symbol& one) { return {one}; }
  static Symbols Listed(Symbols several) { return several; }

  template <class F, size_t... kI>
  static Symbols Spread(const F& f, const Symbols& x,
                        std::index_sequence<kI...>) {
    constexpr size_t kCount = sizeof...(kI);
    if constexpr (requires { f(x[kI]...); }) {
      DOPPIO_ENFORCE(x.size() == kCount,
                     "the function takes {} arguments, but is given {}", kCount,
                     x.size());
      return Listed(f(x[kI]...));
    } else {
      static_assert(kCount < 32,
                    "a function must take Symbols, or each Symbol");
      return Spread(f, x, std::make_index_sequence<kCount + 1>());
    }
  }

  std::function<Symbols(const Symbols&)> call_;
  Location where_;
};

// Whether this thread is within such a call.
DOPPIO_EXPORT bool IsTracing();

struct ScanOptions {
  bool reverse = false;
  // If positive, the backward pass keeps one state in so many, and computes the
  // others again.
  int64_t checkpoint_every = 0;
};

// Runs `step` for each index along the first axis of the sequences. It gets the
// carried values and then a row of each sequence, and returns the next carried
// values and then any rows to stack. Returns the last ones and then the stacks.
DOPPIO_EXPORT Symbols scan(const Body& step, Symbols carried,
                           const Symbols& sequences,
                           const ScanOptions& options = {});

// Replaces the values by what `step` makes of them, for as long as `condition`
// holds of them. Their extents may change.
DOPPIO_EXPORT Symbols while_loop(const Body& condition, const Body& step,
                                 Symbols carried);

// The results of one of two functions without arguments. Only that one runs.
DOPPIO_EXPORT Symbols cond(const Operand& condition, const Body& if_true,
                           const Body& if_false);

struct Derivatives {
  Symbols values;  // Those of the function.
  Symbols derivatives;
};

// The gradient by each of x of the first result, which is a real scalar.
DOPPIO_EXPORT Derivatives value_and_grad(const Body& f, const Symbols& x);
inline Symbol grad(const Body& f, const Symbol& x) {
  return value_and_grad(f, {x}).derivatives[0];
}
// The cotangents, one for each result, times the Jacobian: one for each of x.
DOPPIO_EXPORT Derivatives vjp(const Body& f, const Symbols& x,
                              const Symbols& cotangents);
// The Jacobian times the tangents, one for each of x: one for each result.
DOPPIO_EXPORT Derivatives jvp(const Body& f, const Symbols& x,
                              const Symbols& tangents);
// For each result in turn, its Jacobian by each of x. That has the result's
// axes and then those of x.
DOPPIO_EXPORT Symbols jacobians(const Body& f, const Symbols& x);
inline Symbol jacobian(const Body& f, const Symbol& x) {
  return jacobians(f, {x})[0];
}
inline Symbol hessian(const Body& f, const Symbol& x) {
  return jacobian({[&](const Symbol& at) { return grad(f, at); }, f.where()},
                  x);
}

}  // namespace doppio::math

#endif  // DOPPIO_WORKSPACE_MATH_TRANSFORMS_H_
