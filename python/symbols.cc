// The class Symbol, and any operator as a function of symbols.

#include "doppio/python/symbols.h"

#include <nanobind/stl/complex.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "doppio/core/internal/operator_kind.h"

namespace doppio::python {
namespace {

using nb::literals::operator""_a;
using math::Refuse;

// "model.py:12", for the innermost frame that is not the package's own.
std::string UsersLine() {
  for (nb::object frame =
           nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
       frame.is_valid() && !frame.is_none(); frame = frame.attr("f_back")) {
    std::string_view module;
    const nb::object name = nb::borrow<nb::dict>(frame.attr("f_globals"))
                                .get("__name__", nb::none());
    if (nb::try_cast(name, module) && module.starts_with("doppio.")) continue;
    const auto path = nb::steal<nb::bytes>(PyUnicode_AsEncodedString(
        nb::object(frame.attr("f_code").attr("co_filename")).ptr(), "utf-8",
        "backslashreplace"));
    if (!path.is_valid()) nb::raise_python_error();
    const std::string_view file(path.c_str(), path.size());
    return fmt::format(
        "{}:{}", file.substr(file.rfind('/') + 1),
        PyFrame_GetLineNumber(reinterpret_cast<PyFrameObject*>(frame.ptr())));
  }
  return "";
}

bool IsSequence(nb::handle value) {
  return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr());
}

bool HoldsSymbol(nb::handle value, int depth = 0) {
  if (!IsSequence(value) || depth > Shape::kMaxRank)
    return nb::isinstance<Symbol>(value);
  for (const nb::handle item : value) {
    if (HoldsSymbol(item, depth + 1)) return true;
  }
  return false;
}

// All at once, so that a row of plain numbers does not decide the type.
Symbol Stacked(nb::handle nest) {
  Symbols shape;
  std::vector<nb::object> level = {nb::borrow(nest)};
  while (std::ranges::all_of(level, IsSequence) && !level.empty() &&
         shape.size() < Shape::kMaxRank) {
    shape.emplace_back(nb::len(level[0]));
    std::vector<nb::object> items;
    for (const nb::object& row : level) {
      if (nb::len(row) != nb::len(level[0]))
        Refuse("the rows of a nested list differ in length");
      for (const nb::handle item : row) items.push_back(nb::borrow(item));
    }
    level = std::move(items);
  }
  Symbols items;
  for (const nb::object& item : level) items.push_back(ToSymbol(item));
  const Symbol all = math::stack(items);
  if (shape.size() == 1) return all;
  for (int axis = 1; axis < all.rank(); ++axis)
    shape.push_back(all.extent(axis));
  return math::reshape(all, shape);
}

std::vector<math::Index> ToIndices(nb::handle key) {
  std::vector<math::Index> indices;
  for (const nb::handle index : PyTuple_Check(key.ptr())
                                    ? nb::borrow<nb::tuple>(key)
                                    : nb::make_tuple(key)) {
    if (index.is_none()) {
      indices.emplace_back(math::newaxis);
    } else if (index.is(nb::ellipsis())) {
      indices.emplace_back(math::ellipsis);
    } else if (PySlice_Check(index.ptr())) {
      int64_t step = 1;
      if (!index.attr("step").is_none() &&
          !nb::try_cast(index.attr("step"), step))
        Refuse("a slice's step must be a plain integer");
      indices.emplace_back(math::slice{ToSymbol(index.attr("start")),
                                       ToSymbol(index.attr("stop")), step});
    } else {
      // NumPy takes an empty list for integers.
      const bool is_empty = IsSequence(index) && nb::len(index) == 0;
      indices.emplace_back(is_empty ? Symbol(Tensor(DType::kInt64, {0}))
                                    : ToSymbol(index));
    }
  }
  return indices;
}

Any ExtentOf(const Symbol& x, int axis) {
  const Symbol extent = x.extent(axis);
  if (!extent.is_constant()) return FromSymbol(extent);
  return nb::borrow<Any>(nb::int_(extent.value().data<int64_t>()[0]));
}

int64_t LengthOf(const Symbol& x) {
  if (x.rank() == 0 || x.extents()[0] == math::kOpen) {
    throw nb::type_error(
        fmt::format(
            "a symbol of {} has no fixed length; use its shape, or doppio.scan",
            x.ToString())
            .c_str());
  }
  return x.extents()[0];
}

// Inputs go by position or by their names in the manual.
Any ApplyOperator(const std::string& type, const nb::tuple& positional,
                  const nb::dict& keywords) {
  const Schema& schema = DefaultRegistry().Get(type).schema;
  Symbols inputs = ToSymbols(positional);
  nb::dict arguments;
  const auto is_required = [](const Port& port) { return !port.Is(kOptional); };
  int count = std::max<int>(!schema.outputs.empty(),
                            std::ranges::count_if(schema.outputs, is_required));
  for (const auto [key, value] : keywords) {
    const std::string_view name = ToName(key);
    const size_t port = std::ranges::find(schema.inputs, name, &Port::name) -
                        schema.inputs.begin();
    const bool is_argument = schema.FindArg(name) && !HoldsSymbol(value);
    if (port < schema.inputs.size() && !is_argument) {
      if (port < positional.size())
        Refuse("{} is given its input {} twice", type, name);
      inputs.resize(std::max(inputs.size(), port + 1));
      inputs[port] = ToSymbol(value);
    } else if (name == "outputs" && !is_argument) {
      if (!nb::try_cast(value, count) || count < 1)
        Refuse("`outputs` must be a positive integer");
    } else {
      arguments[key] = value;
    }
  }
  const AnyList results = FromSymbols(
      math::Op(type, inputs,
               ToArguments(type, nb::borrow<nb::kwargs>(arguments)), count));
  return nb::borrow<Any>(count == 1 ? nb::object(results[0])
                                    : nb::tuple(results));
}

// x.at, and then x.at[key].
struct Place {
  Symbol array;
  std::vector<math::Index> indices;
};

void BindPlace(nb::handle symbol) {
  nb::class_<Place>(symbol, "At",
                    "x.at[key].set(values) is a changed copy of x.")
      .def(
          "__getitem__",
          [](const Place& place, nb::handle key) {
            return Place{place.array, ToIndices(key)};
          },
          "key"_a.none(), FromPython())
      .def(
          "set",
          [](const Place& place, const Any& values) {
            return math::set_at(place.array, place.indices, ToSymbol(values));
          },
          "values"_a, FromPython())
      .def(
          "add",
          [](const Place& place, const Any& values) {
            return math::add_at(place.array, place.indices, ToSymbol(values));
          },
          "values"_a, FromPython());
}

// A silent answer to any of these would be a wrong one.
void RefuseConversions(nb::class_<Symbol>& symbol) {
  const auto refuse = [&](const char* method, const char* signature,
                          const char* advice) {
    symbol.def(
        method,
        [advice](const Symbol& x, const nb::args&, const nb::kwargs&) {
          throw nb::type_error(
              fmt::format(
                  "only a run can tell the elements of this symbol, {}; {}",
                  x.ToString(), advice)
                  .c_str());
        },
        nb::sig(signature));
  };
  refuse("__bool__", "def __bool__(self) -> bool",
         "in place of `if`, `and` and `or`, use doppio.where, doppio.cond, & "
         "and |");
  refuse("__index__", "def __index__(self) -> int",
         "use doppio.scan for a loop, and doppio.take to index a NumPy array");
  refuse("__float__", "def __float__(self) -> float",
         "use Doppio's or NumPy's functions in place of those of `math`");
  refuse("__array__", "def __array__(self) -> typing.Any",
         "a function that wants an array cannot take it, so use Doppio's own, "
         "such as doppio.asarray, doppio.dot and doppio.take");
  refuse(
      "__setitem__",
      "def __setitem__(self, key: typing.Never, values: typing.Never) -> None",
      "it cannot be changed either, so write x = x.at[key].set(values)");
}

}  // namespace

UsersCall::UsersCall()
    : site_(UsersLine()), hook_([] {
        if (PyErr_CheckSignals() != 0) throw nb::python_error();
      }) {}

Symbol ToSymbol(nb::handle value) {
  if (nb::isinstance<Symbol>(value)) return nb::cast<const Symbol&>(value);
  if (value.is_none()) return {};
  // NumPy's own scalars are arrays here, though some derive from these types.
  if (PyFloat_CheckExact(value.ptr())) return nb::cast<double>(value);
  if (PyBool_Check(value.ptr())) return nb::cast<bool>(value);
  if (PyComplex_CheckExact(value.ptr())) return nb::cast<Complex128>(value);
  if (PyLong_CheckExact(value.ptr())) {
    int64_t integer = 0;
    if (!nb::try_cast(value, integer)) Refuse("an integer does not fit int64");
    return integer;
  }
  if (HoldsSymbol(value)) return Stacked(value);
  return ToTensor(value);
}

Symbols ToSymbols(nb::handle values) {
  if (!IsSequence(values)) {
    const Symbol one = ToSymbol(values);
    if (one.empty() || one.rank() == 0) return {one};
    Symbols rows;
    for (int64_t i = 0, count = LengthOf(one); i < count; ++i)
      rows.push_back(one[i]);
    return rows;
  }
  Symbols symbols;
  for (const nb::handle value : values) symbols.push_back(ToSymbol(value));
  return symbols;
}

Any FromSymbol(const Symbol& symbol) {
  if (symbol.empty()) return nb::borrow<Any>(nb::none());
  return nb::borrow<Any>(symbol.is_constant() ? ToArray(symbol.value())
                                              : nb::cast(symbol));
}

AnyList FromSymbols(std::span<const Symbol> symbols) {
  AnyList list;
  for (const Symbol& symbol : symbols) list.append(FromSymbol(symbol));
  return list;
}

DType ToDType(nb::handle dtype) {
  std::string name;
  // NumPy lacks this one.
  if (nb::try_cast(dtype, name) && name == Name(DType::kBFloat16))
    return DType::kBFloat16;
  return ToTensor(nb::module_::import_("numpy").attr("zeros")(0, dtype))
      .dtype();
}

math::Extents ToExtents(const std::vector<std::optional<int64_t>>& shape) {
  math::Extents extents;
  for (const std::optional<int64_t> extent : shape)
    extents.push_back(extent.value_or(math::kOpen));
  return extents;
}

math::Body ToBody(const Callable& function) {
  return [&function](const Symbols& arguments) {
    return ToSymbols(function(FromSymbols(arguments)));
  };
}

void BindSymbols(nb::module_& core) {
  nb::module_ m =
      core.def_submodule("math", "Functions of symbols and of arrays.");
  nb::class_<Symbol> symbol(m, "Symbol", nb::is_weak_referenceable(),
                            "An array whose type and shape are known, but "
                            "whose elements only a run can tell.");
  BindPlace(symbol);
  RefuseConversions(symbol);
  const auto numpy_bridge = [](const char* name) {
    return [name](nb::handle /*self*/, const nb::args& args,
                  const nb::kwargs& keywords) {
      return nb::module_::import_("doppio._numpy")
          .attr(name)(*args, **keywords);
    };
  };
  symbol
      .def_prop_ro("dtype",
                   [](const Symbol& x) {
                     return nb::borrow<Any>(
                         ToArray(Tensor(x.dtype(), {0})).attr("dtype"));
                   })
      .def_prop_ro("ndim", &Symbol::rank)
      .def_prop_ro(
          "extents",
          [](const Symbol& x) {
            const math::Extents own = x.extents();
            std::vector<std::optional<int64_t>> extents(own.begin(), own.end());
            std::ranges::replace(extents, math::kOpen, std::nullopt);
            return extents;
          },
          "Its shape, with None for an open extent.")
      .def_prop_ro(
          "shape",
          [](const Symbol& x) {
            const UsersCall call;
            nb::list shape;
            for (int axis = 0; axis < x.rank(); ++axis)
              shape.append(ExtentOf(x, axis));
            return nb::typed<nb::tuple, Any, nb::ellipsis>(shape);
          },
          "An open extent is a symbol, and the others are ints.")
      .def_prop_ro("size",
                   [](nb::handle x) {
                     return nb::borrow<Any>(nb::module_::import_("math").attr(
                         "prod")(x.attr("shape")));
                   })
      .def_prop_ro("at", [](const Symbol& x) { return Place{x}; })
      .def_prop_ro("name", &Symbol::name, "Its blob in a Model's net.")
      .def("summary", &Symbol::Summarize,
           "The layers of a Model that lead to it.")
      .def(
          "__getitem__",
          [](const Symbol& x, nb::handle key) {
            return math::getitem(x, ToIndices(key));
          },
          "key"_a.none(), FromPython())
      .def("__len__", LengthOf)
      .def(
          "__iter__",
          [](nb::handle x) {
            LengthOf(nb::cast<const Symbol&>(x));
            return nb::typed<nb::iterator, Symbol>(
                nb::iter(FromSymbols(ToSymbols(x))));
          },
          FromPython())
      .def(
          "__hash__",
          [](nb::handle x) { return reinterpret_cast<intptr_t>(x.ptr()) / 16; })
      .def("__copy__", [](nb::handle x) { return x; })
      .def("__deepcopy__", [](nb::handle x, nb::handle /*memo*/) { return x; })
      .def("__repr__",
           [](const Symbol& x) { return "Symbol(" + x.ToString() + ")"; })
      .def("__array_ufunc__", numpy_bridge("ufunc"))
      .def("__array_function__", numpy_bridge("function"))
      .def(
          "__doppio_apply__",
          [](nb::handle /*self*/, const std::string& type,
             const nb::tuple& inputs, const nb::dict& keywords) {
            return ApplyOperator(type, inputs, keywords);
          },
          FromPython());
  BindFunctions(m, symbol);
  core.def("is_tracing", math::IsTracing);
  core.def("apply_operator", ApplyOperator, FromPython());
  core.def(
      "type_of",
      [](const ArrayLike& array) {
        Borrowed borrowed(1);
        const Tensor& tensor = borrowed.Add(array);
        return std::pair(std::vector<int64_t>(math::Extents(tensor.shape())),
                         Name(tensor.dtype()));
      },
      "Its shape, and the name of its type.");
}

}  // namespace doppio::python
