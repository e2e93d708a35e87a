// Loops, branches, derivatives and minima of functions of flat lists. The
// package adds nested arguments.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "doppio/python/symbols.h"
#include "doppio/workspace/train/option_names.h"

namespace doppio::python {
namespace {

std::pair<AnyList, AnyList> FromDerivatives(const math::Derivatives& both) {
  return {FromSymbols(both.values), FromSymbols(both.derivatives)};
}

std::tuple<AnyList, double, bool, std::vector<double>> Minimize(
    const Callable& loss, const AnyList& start, const std::string& optimizer,
    int64_t steps, std::optional<double> learning_rate,
    const DeviceName& device, int threads) {
  const math::MinimizeOptions options = {
      OptimizerNamed(optimizer),
      steps,
      learning_rate,
      {{}, DeviceOrDefault(device), threads}};
  const Symbols constants = ToSymbols(start);
  const math::Minimum minimum = WithoutGil([&](ReleasedGil& gil) {
    const ForkGuard guard;
    return math::minimize(
        [&](const Symbols& x) {
          const ForkGuard::Pause pause;
          return gil.WithGil([&] { return ToBody(loss)(x); });
        },
        constants, options);
  });
  return {FromSymbols(minimum.x), minimum.loss, minimum.converged,
          minimum.losses};
}

}  // namespace

void BindTransforms(nb::module_& m) {
  m.def(
      "scan",
      [](const Callable& step, const AnyList& carried, const AnyList& sequences,
         bool reverse, int64_t checkpoint_every) {
        return FromSymbols(math::scan(ToBody(step), ToSymbols(carried),
                                      ToSymbols(sequences),
                                      {reverse, checkpoint_every}));
      },
      FromPython());
  m.def(
      "while_loop",
      [](const Callable& condition, const Callable& step,
         const AnyList& carried) {
        return FromSymbols(math::while_loop(ToBody(condition), ToBody(step),
                                            ToSymbols(carried)));
      },
      FromPython());
  m.def(
      "cond",
      [](const Any& condition, const Callable& if_true,
         const Callable& if_false) {
        return FromSymbols(
            math::cond(ToSymbol(condition), ToBody(if_true), ToBody(if_false)));
      },
      FromPython());
  m.def(
      "value_and_grad",
      [](const Callable& f, const AnyList& x) {
        return FromDerivatives(math::value_and_grad(ToBody(f), ToSymbols(x)));
      },
      FromPython());
  for (const auto& [name, product] :
       {std::pair{"vjp", &math::vjp}, {"jvp", math::jvp}}) {
    m.def(
        name,
        [product](const Callable& f, const AnyList& x, const AnyList& vectors) {
          return FromDerivatives(
              product(ToBody(f), ToSymbols(x), ToSymbols(vectors)));
        },
        FromPython());
  }
  m.def(
      "jacobians",
      [](const Callable& f, const AnyList& x) {
        return FromSymbols(math::jacobians(ToBody(f), ToSymbols(x)));
      },
      FromPython());
  m.def("minimize", Minimize, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
        nb::arg().none(), nb::arg().none(), nb::arg(), FromPython());
}

}  // namespace doppio::python
