// Operators and nets, built by keyword, and their backward passes.

#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <map>
#include <memory>
#include <tuple>

#include "doppio/core/error.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/registry.h"
#include "doppio/proto/defs.h"
#include "doppio/proto/net_file.h"
#include "doppio/python/bindings.h"
#include "doppio/workspace/backward.h"
#include "doppio/workspace/inference_form.h"
#include "doppio/workspace/inspect/short_name.h"

namespace doppio::python {
namespace {

using nb::literals::operator""_a;
using GradientNames =
    std::variant<std::string, Names, std::map<std::string, std::string>>;

template <class T>
Argument OneOrList(const std::string& name, const Tensor& values) {
  const std::vector<T> list = values.Cast(kDTypeOf<T>).template ToVector<T>();
  return values.shape().rank() == 0 ? Argument(name, list[0])
                                    : Argument(name, list);
}

// Mistakes show here, at the line of Python that makes them.
OperatorDef ToOperator(const std::string& type, const NameOrNames& inputs,
                       const NameOrNames& outputs, const nb::kwargs& keywords) {
  return MakeOperator(type, Listed(inputs), Listed(outputs),
                      ToArguments(type, keywords));
}

std::vector<GradientName> Paired(const GradientNames& given) {
  std::vector<GradientName> pairs;
  if (const auto* one = std::get_if<0>(&given)) {
    pairs.push_back({*one});
  } else if (const auto* blobs = std::get_if<1>(&given)) {
    for (const std::string& blob : *blobs) pairs.push_back({blob});
  } else {
    for (const auto& [blob, gradient] : std::get<2>(given))
      pairs.push_back({blob, gradient});
  }
  return pairs;
}

template <class Field>
Names NamesIn(const Field& field) {
  return {field.begin(), field.end()};
}

void SortArguments(NetDef& net);

// Their order means nothing.
void SortArguments(OperatorDef& op) {
  std::sort(op.mutable_arg()->pointer_begin(), op.mutable_arg()->pointer_end(),
            [](const ArgumentDef* a, const ArgumentDef* b) {
              return a->name() < b->name();
            });
  for (ArgumentDef& argument : *op.mutable_arg()) {
    if (argument.has_n()) SortArguments(*argument.mutable_n());
  }
}

void SortArguments(NetDef& net) {
  for (OperatorDef& op : *net.mutable_op()) SortArguments(op);
}

template <class Def>
nb::bytes Serialized(const Def& def) {
  std::string bytes;
  DOPPIO_ENFORCE(def.SerializePartialToString(&bytes),
                 "it is over 2 GB, so move its tensors to a file of weights");
  return nb::bytes(bytes.data(), bytes.size());
}

// Equal for those that mean the same.
template <class Def>
nb::bytes Canonical(Def def) {
  SortArguments(def);
  return Serialized(def);
}

// Lets it be compared, pickled and copied.
template <class Def>
void BindAsValue(nb::class_<Def>& type) {
  type.def(
          "__eq__",
          [](const Def& self, nb::handle other) -> nb::object {
            if (!nb::isinstance<Def>(other)) return nb::not_implemented();
            return nb::bool_(
                Canonical(self).equal(Canonical(nb::cast<const Def&>(other))));
          },
          "other"_a.none(), nb::sig("def __eq__(self, other: object) -> bool"))
      .def(
          "__reduce__",
          [](nb::handle_t<Def> self) -> nb::tuple {
            return nb::make_tuple(
                nb::module_::import_("copyreg").attr("__newobj__"),
                nb::make_tuple(self.type()),
                nb::make_tuple(Serialized(nb::cast<const Def&>(self))));
          },
          nb::sig("def __reduce__(self) -> tuple[object, ...]"))
      .def("__setstate__", [](Def& self, const std::tuple<nb::bytes>& state) {
        const nb::bytes& bytes = std::get<0>(state);
        Def def;
        DOPPIO_ENFORCE(def.ParsePartialFromString(
                           std::string(bytes.c_str(), bytes.size())),
                       "the pickle is damaged");
        new (&self) Def(std::move(def));
      });
}

// A line for each of its first operators, without their arguments, which may
// be large.
std::string Outline(const NetDef& net) {
  constexpr int kMostOperators = 50;
  std::string text = fmt::format("Net of {} operator{}", net.op_size(),
                                 net.op_size() == 1 ? "" : "s");
  for (int i = 0; i < std::min(net.op_size(), kMostOperators); ++i) {
    const OperatorDef& op = net.op(i);
    text += fmt::format("\n  {} = {}({})",
                        inspect::ShortName(Join(NamesIn(op.output()))),
                        inspect::ShortName(op.type()),
                        inspect::ShortName(Join(NamesIn(op.input()))));
  }
  return net.op_size() > kMostOperators ? text + "\n  ..." : text;
}

void BindOperator(nb::module_& m) {
  nb::class_<OperatorDef> type(
      m, "Operator", "One use of an operator, on blobs that it names.");
  BindAsValue(type);
  type.def("__hash__",
           [](const OperatorDef& op) { return nb::hash(Canonical(op)); })
      .def(
          "__init__",
          [](OperatorDef* self, const std::string& type,
             const NameOrNames& inputs, const NameOrNames& outputs,
             const nb::kwargs& arguments) {
            new (self)
                OperatorDef(ToOperator(type, inputs, outputs, arguments));
          },
          "type"_a, "inputs"_a, "outputs"_a, "arguments"_a,
          "Operator('FC', ['x', 'w', 'b'], 'y', axis=1). An empty name leaves "
          "out an input or output, and None an argument.")
      .def_prop_ro("type", [](const OperatorDef& op) { return op.type(); })
      .def_prop_ro("inputs",
                   [](const OperatorDef& op) { return NamesIn(op.input()); })
      .def_prop_ro("outputs",
                   [](const OperatorDef& op) { return NamesIn(op.output()); })
      .def("__repr__",
           [](const OperatorDef& op) { return NetAsText(MakeNet({op})); });
}

}  // namespace

Argument ToArgument(const std::string& name, std::string_view kind,
                    nb::handle value) {
  if (std::string text; nb::try_cast(value, text))
    return {name, std::string_view(text)};
  if (nb::isinstance<NetDef>(value))
    return {name, std::make_shared<const NetDef>(nb::cast<NetDef>(value))};
  if (kind == "a tensor") return {name, ToTensor(value)};
  if (kind == "a data type" && !nb::isinstance<nb::int_>(value)) {
    const nb::object dtype = nb::module_::import_("numpy").attr("dtype")(value);
    return ToArgument(name, kind, dtype.attr("name"));
  }
  if (Names texts; nb::try_cast(value, texts)) {
    return texts.empty() ? Argument(name, std::vector<int64_t>())
                         : Argument(name, texts);
  }
  const Tensor numbers = ToTensor(value);
  // A list would lose an array's shape and type.
  if (kind == kPythonValue &&
      numbers.shape().rank() > (nb::hasattr(value, "shape") ? 0 : 1))
    return {name, numbers};
  DOPPIO_ENFORCE(!IsComplex(numbers.dtype()), "it cannot be complex");
  return IsFloat(numbers.dtype()) ? OneOrList<double>(name, numbers)
                                  : OneOrList<int64_t>(name, numbers);
}

Arguments ToArguments(const std::string& type, const nb::kwargs& keywords) {
  // Writing a Save is harmless; it is the workspace that may refuse it.
  const OperatorKind& kind = Operators(true).Get(type);
  return InContext(type, [&] {
    Arguments args;
    for (const auto [key, value] : keywords) {
      if (value.is_none()) continue;
      const auto name = nb::cast<std::string>(key);
      const ArgumentSpec* spec = kind.schema.FindArg(name);
      InContext("argument " + name, [&] {
        args.Set(ToArgument(name, spec ? spec->kind : "", value));
      });
    }
    kind.Create(args);
    return args;
  });
}

void BindNets(nb::module_& m) {
  BindOperator(m);
  nb::class_<NetDef> net_type(m, "Net",
                              "A list of operators. str() gives its text.");
  BindAsValue(net_type);
  // It can change, as a list can.
  net_type.attr("__hash__") = nb::none();
  net_type
      .def(
          "__init__",
          [](NetDef* self, const std::vector<OperatorDef>& operators,
             const NameOrNames& outputs, const NameOrNames& inputs) {
            new (self)
                NetDef(MakeNet(operators, Listed(outputs), Listed(inputs)));
          },
          "operators"_a = nb::tuple(), "outputs"_a = nb::tuple(),
          "inputs"_a = nb::tuple(),
          "The body of a Scan lists its inputs as well as its outputs.")
      .def_static(
          "read", [](const Path& path) { return ReadNet(path); }, "path"_a,
          "From a .pbtxt, .prototxt or .pb. Workspace.load reads ONNX.")
      .def_static(
          "parse", [](const std::string& text) { return ParseNet(text); },
          "text"_a)
      .def(
          "write",
          [](const NetDef& net, const Path& path) { WriteNet(path, net); },
          "path"_a)
      .def("__str__", &NetAsText)
      .def("__repr__", Outline)
      .def(
          "_repr_mimebundle_",
          [](nb::handle_t<NetDef> net, const nb::kwargs&) {
            return Notebook().attr("net_bundle")(
                net, nb::cast<const NetDef&>(net).op_size());
          },
          "options"_a)
      .def(
          "add",
          [](NetDef& net, const std::string& type, const NameOrNames& inputs,
             const NameOrNames& outputs, const nb::kwargs& arguments) {
            const OperatorDef op = ToOperator(type, inputs, outputs, arguments);
            *net.add_op() = op;
          },
          "type"_a, "inputs"_a, "outputs"_a, "arguments"_a,
          "Appends Operator(type, inputs, outputs, **arguments).")
      .def_prop_ro("operators",
                   [](const NetDef& net) {
                     return std::vector<OperatorDef>(net.op().begin(),
                                                     net.op().end());
                   })
      .def_prop_rw(
          "outputs",
          [](const NetDef& net) { return NamesIn(net.external_output()); },
          [](NetDef& net, const Names& names) {
            net.mutable_external_output()->Assign(names.begin(), names.end());
          },
          "The blobs that a run keeps, or none for all.")
      .def_prop_rw(
          "inputs",
          [](const NetDef& net) { return NamesIn(net.external_input()); },
          [](NetDef& net, const Names& names) {
            net.mutable_external_input()->Assign(names.begin(), names.end());
          },
          "Its external_input.")
      .def(
          "with_backward_pass",
          [](const NetDef& net, const GradientNames& of,
             const GradientNames& wrt) {
            return WithBackwardPass(net, Paired(of), Paired(wrt),
                                    Operators(true));
          },
          "of"_a, "wrt"_a,
          "A new net that also gives X_grad for each X in `wrt`, from a "
          "gradient of ones for each of `of`. A dict names the gradients' "
          "blobs instead.")
      .def(
          "with_jacobian",
          [](const NetDef& net, const std::string& of,
             const GradientNames& wrt) {
            return WithJacobian(net, of, Paired(wrt), Operators(true));
          },
          "of"_a, "wrt"_a,
          "A new net that also gives, as X_grad, the whole Jacobian of the "
          "blob `of` by each X in `wrt`. A dict names them instead.")
      .def(
          "with_forward_derivative",
          [](const NetDef& net, const GradientNames& of,
             const GradientNames& wrt) {
            return WithForwardDerivative(net, Paired(of), Paired(wrt),
                                         Operators(true));
          },
          "of"_a, "wrt"_a,
          "A new net that also gives Y_tangent for each Y in `of`: its "
          "derivative as each X in `wrt` moves along X_tangent. A dict names "
          "those blobs instead.")
      .def(
          "with_hessian",
          [](const NetDef& net, const std::string& of,
             const GradientNames& wrt) {
            return WithHessian(net, of, Paired(wrt), Operators(true));
          },
          "of"_a, "wrt"_a,
          "A new net that also gives X_hessian, the second derivatives of the "
          "sum of `of` by X, for each X in `wrt`. A dict names them instead.")
      .def(
          "with_hessian_vector_product",
          [](const NetDef& net, const std::string& of,
             const GradientNames& wrt) {
            return WithHessianVectorProduct(net, of, Paired(wrt),
                                            Operators(true));
          },
          "of"_a, "wrt"_a,
          "A new net that also gives X_hvp for each X in `wrt`: the Hessian of "
          "the sum of `of`, times the vector of the blobs X_tangent. A dict "
          "names that vector's blobs instead.")
      .def(
          "inference_form",
          [](const NetDef& net) { return InferenceForm(net); },
          "A new net with is_test set wherever an operator has it.");
}

}  // namespace doppio::python
