// NumPy's functions and operators on symbols, with NumPy's parameters.

#include "doppio/python/symbols.h"

namespace doppio::python {
namespace {

using nb::literals::operator""_a;
using math::Axes;
using math::Operand;
using Integers = std::variant<int64_t, std::vector<int64_t>>;
using BinaryFunction = Symbol (*)(const Operand&, const Operand&);

// Binds each function in the module, and with Method as Symbol's too.
class FunctionBinder {
 public:
  FunctionBinder(nb::module_& m, nb::class_<Symbol>& symbol)
      : m_(m), symbol_(symbol) {}

  template <class Function, class... Extras>
  void operator()(const char* name, Function* function,
                  const Extras&... extras) const {
    m_.def(name, ForPython(function), extras...);
  }
  template <class Function, class... Extras>
  void Method(const char* name, Function* function,
              const Extras&... extras) const {
    m_.def(name, ForPython(function), "x"_a, extras...);
    symbol_.def(name, ForPython(function), extras...);
  }

 private:
  nb::module_& m_;
  nb::class_<Symbol>& symbol_;
};

void BindSigns(nb::class_<Symbol>& symbol) {
  const auto bind = [&](const std::string& name, BinaryFunction function,
                        bool swaps) {
    symbol.def(
        name.c_str(),
        [=](const Symbol& self,
            const Any& given) -> nb::typed<nb::object, Symbol> {
          // So that x == None is false.
          if (given.is_none() || nb::isinstance<nb::str>(given))
            return nb::not_implemented();
          const Symbol other = ToSymbol(given);
          return nb::cast(swaps ? function(other, self)
                                : function(self, other));
        },
        "other"_a.none(), FromPython());
  };
  for (const auto& [name, function] :
       std::initializer_list<std::pair<std::string, BinaryFunction>>{
           {"add", math::add},
           {"sub", math::subtract},
           {"mul", math::multiply},
           {"truediv", math::divide},
           {"floordiv", math::floor_divide},
           {"mod", math::remainder},
           {"pow", math::power},
           {"matmul", math::matmul},
           {"and", math::bitwise_and},
           {"or", math::bitwise_or},
           {"xor", math::bitwise_xor}}) {
    bind("__" + name + "__", function, false);
    bind("__r" + name + "__", function, true);
  }
  bind("__eq__", math::equal, false);
  bind("__ne__", math::not_equal, false);
  bind("__lt__", math::less, false);
  bind("__le__", math::less_equal, false);
  bind("__gt__", math::greater, false);
  bind("__ge__", math::greater_equal, false);
  symbol.def("__neg__", ForPython(math::negative))
      .def("__abs__", ForPython(math::abs))
      .def("__invert__", ForPython(math::invert))
      .def("__pos__", [](const Symbol& x) { return x; })
      .def("conj", ForPython(math::conj))
      .def_prop_ro("real", ForPython(math::real))
      .def_prop_ro("imag", ForPython(math::imag))
      .def_prop_ro("T", ForPython(+[](const Symbol& x) { return x.T(); }))
      .def_prop_ro("mT", ForPython(+[](const Symbol& x) { return x.mT(); }));
}

void BindElementwise(const FunctionBinder& bind) {
#define DOPPIO_BIND(NAME) bind(#NAME, math::NAME, "x"_a);
  DOPPIO_UNARY_FUNCTIONS(DOPPIO_BIND)
#undef DOPPIO_BIND
#define DOPPIO_BIND(NAME) bind(#NAME, math::NAME, "a"_a, "b"_a);
  DOPPIO_BINARY_FUNCTIONS(DOPPIO_BIND)
#undef DOPPIO_BIND
  bind("where", math::where, "condition"_a, "x"_a, "y"_a);
  bind.Method("clip", math::clip, "min"_a = nb::none(), "max"_a = nb::none());
  bind.Method("astype", math::astype, "dtype"_a);
}

void BindAlongAxes(const FunctionBinder& bind) {
  const auto axis = "axis"_a = nb::none();
  const auto last = "axis"_a = -1;
  const auto keepdims = "keepdims"_a = false;
  const nb::kw_only only;
  for (const auto& [name, function] : {std::pair{"sum", &math::sum},
                                       {"mean", math::mean},
                                       {"prod", math::prod},
                                       {"max", math::max},
                                       {"min", math::min},
                                       {"all", math::all},
                                       {"any", math::any}})
    bind.Method(name, function, axis, only, keepdims);
  bind("logsumexp", math::logsumexp, "x"_a, axis, only, keepdims);
  bind("norm", math::norm, "x"_a, only, axis, keepdims,
       "The root of the sum of squares.");
  bind.Method("var", math::var, axis, only, keepdims, "ddof"_a = 0);
  bind.Method(
      "std",
      +[](const Operand& x, const Axes& axes, bool keeps, int64_t ddof) {
        return math::sqrt(math::var(x, axes, keeps, ddof));
      },
      axis, only, keepdims, "ddof"_a = 0);
  bind.Method("argmax", math::argmax, axis, only, keepdims);
  bind.Method("argmin", math::argmin, axis, only, keepdims);
  bind.Method("cumsum", math::cumsum, axis);
  bind.Method("cumprod", math::cumprod, axis);
  bind("sort", math::sort, "x"_a, last);
  bind("argsort", math::argsort, "x"_a, last);
  bind("softmax", math::softmax, "x"_a, last);
  bind("log_softmax", math::log_softmax, "x"_a, last);
  bind("fft", math::fft, "x"_a, only, last);
  bind("ifft", math::ifft, "x"_a, only, last);
}

Symbol Padded(const Operand& x, const Symbol& widths, const std::string& mode,
              const Symbol& value) {
  if (IsFloat(widths.dtype()) || widths.rank() > 2)
    math::Refuse(
        "the widths must be integers: one, a pair, or a pair for each axis");
  const Tensor given = widths.value().Cast(DType::kInt64);
  const int64_t columns = widths.rank() == 0 ? 1 : given.shape()[-1];
  if (columns != 1 && columns != 2)
    math::Refuse("the widths must come in pairs, but are {}",
                 widths.ToString());
  std::vector<std::array<int64_t, 2>> pairs;
  for (int64_t i = 0; i < given.size(); i += columns)
    pairs.push_back(
        {given.data<int64_t>()[i], given.data<int64_t>()[i + columns - 1]});
  return math::pad(x, pairs, mode, value);
}

Symbols Parts(const Operand& x, const Any& how, int64_t axis) {
  int64_t sections = 0;
  return nb::try_cast(how, sections) ? math::split(x, sections, axis)
                                     : math::split_at(x, ToSymbols(how), axis);
}

void BindShapes(const FunctionBinder& bind, nb::class_<Symbol>& symbol) {
  const auto axis = "axis"_a = nb::none();
  bind("reshape", math::reshape, "x"_a, "shape"_a);
  bind("transpose", math::transpose, "x"_a, "axes"_a = nb::none());
  // Their numbers come in one sequence, or one by one.
  symbol
      .def(
          "reshape",
          [](const Symbol& x, const nb::args& shape) {
            return math::reshape(
                x, ToSymbols(shape.size() == 1 ? nb::handle(shape[0])
                                               : nb::handle(shape)));
          },
          FromPython())
      .def(
          "transpose",
          [](const Symbol& x, const nb::args& axes) {
            if (axes.size() == 0) return math::transpose(x);
            using Given = Parameter<Axes>::Given;
            Given order;
            if (!nb::try_cast(
                    axes.size() == 1 ? nb::handle(axes[0]) : nb::handle(axes),
                    order))
              math::Refuse("the axes must be integers");
            return math::transpose(x, Parameter<Axes>::From(order));
          },
          FromPython())
      .def("flatten", ForPython(math::ravel));
  bind.Method("ravel", math::ravel);
  bind.Method("swapaxes", math::swapaxes, "axis1"_a, "axis2"_a);
  bind.Method("squeeze", math::squeeze, axis);
  bind("moveaxis", math::moveaxis, "x"_a, "source"_a, "destination"_a);
  bind("expand_dims", math::expand_dims, "x"_a, "axis"_a);
  bind("broadcast_to", math::broadcast_to, "x"_a, "shape"_a);
  bind(
      "concatenate",
      +[](const Symbols& arrays, int64_t at) {
        return math::concatenate(arrays, at);
      },
      "arrays"_a, "axis"_a = 0);
  bind(
      "stack",
      +[](const Symbols& arrays, int64_t at) {
        return math::stack(arrays, at);
      },
      "arrays"_a, "axis"_a = 0);
  bind("split", Parts, "x"_a, "indices_or_sections"_a, "axis"_a = 0);
  bind(
      "tile",
      +[](const Operand& x, const Integers& reps) {
        return math::tile(x, *Parameter<Axes>::From(reps).list);
      },
      "x"_a, "reps"_a);
  bind("pad", Padded, "x"_a, "pad_width"_a, "mode"_a = "constant",
       nb::kw_only(), "constant_values"_a = 0);
  bind.Method("take", math::take, "indices"_a, axis);
  bind("take_along_axis", math::take_along_axis, "x"_a, "indices"_a,
       "axis"_a = -1);
  bind("flip", math::flip, "x"_a, axis);
  bind("roll", math::roll, "x"_a, "shift"_a, axis);
  bind("diff", math::diff, "x"_a, "n"_a = 1, "axis"_a = -1);
}

Symbol InType(const Symbol& x, const DTypeLike& dtype) {
  return math::astype(x, dtype.is_none() ? x.dtype() : ToDType(dtype));
}

void BindCreation(const FunctionBinder& bind) {
  const auto own_type = "dtype"_a = nb::none();
  const auto float64 = "dtype"_a = "float64";
  bind("asarray", InType, "x"_a, own_type,
       "One array of a number, an array, or nested lists that may hold "
       "symbols.");
  bind(
      "arange",
      +[](const Operand& start, const Symbol& stop, const Symbol& step,
          const DTypeLike& dtype) {
        return InType(math::arange(start, stop, step), dtype);
      },
      "start"_a, "stop"_a = nb::none(), "step"_a = 1, own_type);
  bind("linspace", math::linspace, "start"_a, "stop"_a, "num"_a = 50);
  bind("eye", math::eye, "n"_a, "m"_a = nb::none(), nb::kw_only(), float64);
  bind(
      "zeros",
      +[](const Symbols& shape, DType dtype) {
        return math::zeros(shape, dtype);
      },
      "shape"_a, float64);
  bind(
      "ones",
      +[](const Symbols& shape, DType dtype) {
        return math::ones(shape, dtype);
      },
      "shape"_a, float64);
  bind(
      "full",
      +[](const Symbols& shape, const Symbol& value, const DTypeLike& dtype) {
        return math::full(shape, InType(value, dtype));
      },
      "shape"_a, "fill_value"_a, own_type);
  bind("full_like", math::full_like, "x"_a, "fill_value"_a);
  bind("zeros_like", math::zeros_like, "x"_a);
  bind("ones_like", math::ones_like, "x"_a);
  bind("normal_like", math::normal_like, "x"_a,
       "Standard normal numbers, which each run draws anew.");
  bind("uniform_like", math::uniform_like, "x"_a,
       "Numbers in [0, 1), which each run draws anew.");
  bind("categorical", math::categorical, "logits"_a,
       "Draws a class for each row, with the probabilities softmax(logits).");
}

void BindAlgebra(const FunctionBinder& bind, nb::module_& m) {
  bind("matmul", static_cast<BinaryFunction>(math::matmul), "a"_a, "b"_a);
  bind.Method("dot", math::dot, "b"_a);
  bind("outer", math::outer, "a"_a, "b"_a);
  m.def(
      "einsum",
      [](const std::string& subscripts, const nb::args& operands) {
        return FromSymbol(math::einsum(subscripts, ToSymbols(operands)));
      },
      "subscripts"_a, "operands"_a, FromPython());
  bind.Method("diagonal", math::diagonal, "offset"_a = 0, "axis1"_a = 0,
              "axis2"_a = 1);
  bind.Method("trace", math::trace, "offset"_a = 0, "axis1"_a = 0,
              "axis2"_a = 1);
  bind("diag", math::diag, "x"_a);
  bind("tril", math::tril, "x"_a, "k"_a = 0);
  bind("triu", math::triu, "x"_a, "k"_a = 0);
  bind("cholesky", math::cholesky, "a"_a, "The lower factor.");
  bind("inv", math::inv, "a"_a);
  bind("det", math::det, "a"_a);
  bind("expm", math::expm, "a"_a);
  bind("slogdet", math::slogdet, "a"_a);
  bind("eigh", math::eigh, "a"_a);
  bind("qr", math::qr, "a"_a);
  bind("svd", math::svd, "a"_a, "full_matrices"_a = true,
       "Only a square matrix may leave full_matrices true.");
  bind("solve", math::solve, "a"_a, "b"_a);
  bind("solve_triangular", math::solve_triangular, "a"_a, "b"_a, nb::kw_only(),
       "lower"_a = false);
  bind("cholesky_solve", math::cholesky_solve, "factor"_a, "b"_a,
       "Solves A x = b, given cholesky(A).");
  bind("least_squares", math::least_squares, "a"_a, "b"_a,
       "The x that minimises norm(a @ x - b).");
}

}  // namespace

void BindFunctions(nb::module_& m, nb::class_<Symbol>& symbol) {
  const FunctionBinder bind(m, symbol);
  BindSigns(symbol);
  BindElementwise(bind);
  BindAlongAxes(bind);
  BindShapes(bind, symbol);
  BindCreation(bind);
  BindAlgebra(bind, m);
  bind("one_hot", math::one_hot, "labels"_a, "classes"_a,
       "dtype"_a = "float32");
  bind("cross_entropy", math::cross_entropy, "logits"_a, "labels"_a,
       "The mean over the rows, with the classes on the last axis. The labels "
       "are integers, or probabilities shaped like the logits.");
  bind("mse", math::mse, "predictions"_a, "targets"_a,
       "The mean squared error. Unlike a difference, it does not broadcast.");
  bind("dropout", math::dropout, "x"_a, "ratio"_a,
       "It drops in every call. The layer Dropout does so only in training.");
  bind("attention", math::attention, "q"_a, "k"_a, "v"_a, "mask"_a = nb::none(),
       nb::kw_only(), "causal"_a = false, "scale"_a = nb::none(),
       "softmax(scale * q @ k.mT + mask) @ v, of arrays [..., heads, "
       "positions, features]. With `causal`, the queries are the last of the "
       "keys' positions.");
}

}  // namespace doppio::python
