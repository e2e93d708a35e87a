// Python's values as the operands of expressions, and back.

#ifndef DOPPIO_PYTHON_SYMBOLS_H_
#define DOPPIO_PYTHON_SYMBOLS_H_

#include <nanobind/stl/array.h>

#include <array>
#include <optional>
#include <type_traits>

#include "doppio/python/bindings.h"
#include "doppio/workspace/function/function.h"
#include "doppio/workspace/math/call_site.h"

namespace doppio::python {

using math::Symbol;
using math::Symbols;

// A symbol, an array or a number. What comes back is an array if it is
// constant.
class Any : public nb::object {
  NB_OBJECT_DEFAULT(Any, object, "typing.Any", IsAnything)
};
class DTypeLike : public nb::object {
  NB_OBJECT_DEFAULT(DTypeLike, object, "numpy.typing.DTypeLike", IsAnything)
};
using AnyList = nb::typed<nb::list, Any>;

// None is the empty symbol. Nested lists may hold symbols.
Symbol ToSymbol(nb::handle value);
// Of a sequence. Anything else, such as the 3 in zeros(3), stands for one.
Symbols ToSymbols(nb::handle values);
Any FromSymbol(const Symbol& symbol);
AnyList FromSymbols(std::span<const Symbol> symbols);
DType ToDType(nb::handle dtype);
// With None for an open extent.
math::Extents ToExtents(const std::vector<std::optional<int64_t>>& shape);

// A function from a list of symbols to a list, which needs the GIL.
using Callable = nb::typed<nb::callable, Any(AnyList)>;
math::Body ToBody(const Callable& function);

// While one exists, mistakes and operators name the line of the user's Python,
// and Ctrl-C stops a loop that is computed at once.
class UsersCall {
 public:
  UsersCall();

 private:
  math::CallSite site_;
  InterruptHook hook_;
};
using FromPython = nb::call_guard<UsersCall>;

// How a function's parameter comes from Python.
template <class T>
struct Parameter {
  using Given = T;
  static T From(T given) { return given; }
};
template <std::derived_from<Symbol> T>
struct Parameter<T> {
  using Given = Any;
  static T From(const Any& given) { return ToSymbol(given); }
};
template <>
struct Parameter<Symbols> {
  using Given = Any;
  static Symbols From(const Any& given) { return ToSymbols(given); }
};
template <>
struct Parameter<DType> {
  using Given = DTypeLike;
  static DType From(const DTypeLike& given) { return ToDType(given); }
};
template <>
struct Parameter<math::Axes> {
  using Given = std::optional<std::variant<int64_t, std::vector<int64_t>>>;
  static math::Axes From(const Given& given) {
    if (!given) return {};
    return std::visit([](const auto& axes) { return math::Axes(axes); },
                      *given);
  }
};

// A function of symbols, as one that nanobind can bind.
template <class Result, class... Parameters>
auto ForPython(Result (*function)(Parameters...)) {
  return
      [function](
          typename Parameter<std::remove_cvref_t<Parameters>>::Given... given) {
        const UsersCall call;
        const Result result = function(
            Parameter<std::remove_cvref_t<Parameters>>::From(given)...);
        if constexpr (std::is_same_v<Result, Symbol>) {
          return FromSymbol(result);
        } else if constexpr (std::is_same_v<Result, Symbols>) {
          return FromSymbols(result);
        } else {
          return nb::typed<nb::tuple, Any, nb::ellipsis>(FromSymbols(result));
        }
      };
}

// Adds the functions to the module, and some of them as the class's methods.
void BindFunctions(nb::module_& m, nb::class_<Symbol>& symbol);

}  // namespace doppio::python

#endif  // DOPPIO_PYTHON_SYMBOLS_H_
