// Operators written in Python, as the library's registries hold them.
// doppio/_operators.py has the side that calls the user's functions.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include <functional>
#include <memory>
#include <set>
#include <tuple>
#include <utility>

#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/registry.h"
#include "doppio/core/shapes.h"
#include "doppio/python/bindings.h"

namespace doppio::python {
namespace {

using nb::literals::operator""_a;

// The object of one use of such an operator. The library copies and destroys it
// without the GIL, so it owns nothing of Python's.
struct PythonCall {
  // A weak reference to its Definition, and never released. A strong one would
  // keep the function's globals from being finalised when the program ends.
  nb::handle definition;
  Arguments args = {};
};

// Calls body(definition) with the GIL, from any thread, and throws only Errors.
void CallDefinition(const PythonCall& call,
                    const std::function<void(nb::handle)>& body) {
  const auto with_gil = [&](OperatorException& exception) {
    const nb::object definition = call.definition();
    DOPPIO_ENFORCE(!definition.is_none(), "the interpreter is ending");
    try {
      body(definition);
    } catch (const nb::python_error& raised) {
      if (raised.matches(definition.attr("Mistake")))
        Fail("{}", nb::str(raised.value()).c_str());
      throw exception.Keep(raised);
    }
  };
  const Visit visit(Visit::kOperator);
  // A thread that forks holds the GIL while it waits for the guards.
  const ForkGuard::Pause pause;
  if (ReleasedGil* const gil = ReleasedGil::Current()) {
    DOPPIO_ENFORCE(!gil->exception().is_interrupt(), "it was interrupted");
    return gil->WithGil([&] { with_gil(gil->exception()); });
  }
  const nb::gil_scoped_acquire acquired;
  OperatorException unclaimed;
  with_gil(unclaimed);
}

nb::object ValueOf(const Argument& argument) {
  if (argument.tensor()) return ToArray(*argument.tensor());
  const nb::tuple all(!argument.strings().empty() ? nb::cast(argument.strings())
                      : !argument.floats().empty() ? nb::cast(argument.floats())
                                                   : nb::cast(argument.ints()));
  return argument.is_list() ? nb::object(all) : nb::object(all[0]);
}

nb::dict KeywordsOf(const PythonCall& call) {
  nb::dict keywords;
  for (const Argument& argument : call.args)
    keywords[argument.name().c_str()] = ValueOf(argument);
  return keywords;
}

DType TypeNamed(const std::string& name) {
  for (int i = 0; i < kNumDTypes; ++i) {
    if (Name(static_cast<DType>(i)) == name) return static_cast<DType>(i);
  }
  Fail("it gives an array of {}, which no tensor holds", name);
}

void PrepareCall(void* op, Shapes& shapes) {
  using Type = std::pair<std::vector<int64_t>, std::string>;
  const auto& call = *static_cast<const PythonCall*>(op);
  std::vector<std::optional<Type>> inputs(shapes.num_inputs());
  for (int i = 0; i < shapes.num_inputs(); ++i) {
    if (!shapes.has_input(i)) continue;
    const Shape& shape = shapes.input(i);
    inputs[i] = {{shape.begin(), shape.end()},
                 std::string(Name(shapes.dtype(i)))};
  }
  std::vector<Type> outputs;
  CallDefinition(call, [&](nb::handle definition) {
    const nb::object types = definition.attr("output_types");
    const nb::object given = nb::cast(inputs), keywords = KeywordsOf(call);
    DOPPIO_ENFORCE(
        nb::try_cast(CallPython([&] { return types(given, keywords); }),
                     outputs),
        "its shape rule gives an extent that is too large");
  });
  for (int i = 0; i < std::ssize(outputs); ++i)
    shapes.SetOutput(i, Shape(outputs[i].first), TypeNamed(outputs[i].second));
  shapes.MayFail();
}

// The function gets copies, because it may change them, and a traceback or a
// closure may keep them beyond the run.
void RunCall(const void* op, const Context&, const Operands& operands) {
  const auto& call = *static_cast<const PythonCall*>(op);
  CallDefinition(call, [&](nb::handle definition) {
    nb::list inputs;
    for (int i = 0; i < operands.num_inputs; ++i) {
      const TensorView& x = operands.inputs[i];
      if (!x.present) {
        inputs.append(nb::none());
        continue;
      }
      inputs.append(ToArray(Tensor::Borrow(x.type->dtype, x.type->shape, x.data)
                                .To(HostMemory())));
    }
    const nb::object run = definition.attr("run"), keywords = KeywordsOf(call);
    const nb::object results =
        CallPython([&] { return run(inputs, keywords); });
    Borrowed arrays;
    for (int i = 0; i < operands.num_outputs; ++i) {
      const TensorView& y = operands.outputs[i];
      if (!y.present) continue;
      const Tensor result = arrays.View(nb::object(results[i]));
      DOPPIO_ENFORCE(result.type() == *y.type, "{}",
                     nb::cast<std::string>(definition.attr("misfit")(
                         i, result.type().ToString(), y.type->ToString())));
      CopyBytes(HostMemory(), result.raw(), HostMemory(), y.data,
                result.bytes());
    }
  });
}

ArgumentSpec SpecOf(const std::string& name, bool is_required,
                    nb::handle preset) {
  ArgumentSpec spec = {
      .name = name,
      .kind = std::string(kPythonValue),
      .required = is_required,
      .read = [](const ArgumentSpec&, const Argument& given, void* op) {
        DOPPIO_ENFORCE(!given.net(), "argument {} cannot be a net",
                       given.name());
        static_cast<PythonCall*>(op)->args.Set(given);
      }};
  // Only the manual needs it, since the function has its own defaults.
  if (!preset.is_none())
    spec.default_value = ToArgument(name, kPythonValue, preset);
  return spec;
}

std::set<std::string>& TypesFromPython() {
  static auto& types = *new std::set<std::string>;
  return types;
}

void AddEverywhere(const OperatorKind& kind) {
  // Prepared nets point to the kinds that are replaced, so those must stay.
  static auto& earlier = *new std::vector<Registry>;
  const bool replaces = !TypesFromPython().insert(kind.schema.name).second;
  for (Registry* registry :
       {&Operators(true), &Operators(false), &DefaultRegistry()}) {
    if (replaces) earlier.push_back(*registry);
    registry->Replace(kind);
  }
}

// So that a saved backward pass cannot use the gradient of an old definition.
void HideGradientOf(const std::string& type) {
  const OperatorKind* const old = DefaultRegistry().Find(type + "Gradient");
  if (!old || old->schema.gradient_of != type || old->schema.is_internal)
    return;
  OperatorKind hidden = *old;
  hidden.schema.Internal();
  AddEverywhere(hidden);
  HideGradientOf(hidden.schema.name);
}

using PortSpec = std::tuple<std::string, bool, bool>;  // Optional, variadic.
using KeywordSpec = std::tuple<std::string, bool, nb::object>;  // Required.

void DefineOperator(nb::handle definition, const std::string& type,
                    const std::string& doc, const std::vector<PortSpec>& inputs,
                    const std::vector<PortSpec>& outputs,
                    const std::vector<KeywordSpec>& keywords,
                    const std::string& gradient_of, const std::string& gradient,
                    bool gradient_reads_outputs) {
  DOPPIO_ENFORCE(!DefaultRegistry().Find(type) || IsWrittenInPython(type),
                 "{} is a built-in operator or a plugin's, so give yours "
                 "another name",
                 type);
  OperatorKind kind = {
      .overloads = {{.call = RunCall}},
      .prepare = PrepareCall,
      .prototype = std::make_shared<PythonCall>(
          PythonCall{nb::weakref(definition).release()}),
      .clone = [](const void* op) {
        return OperatorObject(
            new PythonCall(*static_cast<const PythonCall*>(op)),
            [](void* old) { delete static_cast<PythonCall*>(old); });
      }};
  for (int i = 0; i < kNumComputedDTypes; ++i)
    kind.types.push_back(static_cast<DType>(i));
  Schema& schema = kind.schema;
  schema.name = type;
  schema.Doc(doc);
  if (!gradient_of.empty()) schema.GradientOf(gradient_of);
  const auto flags = [](const PortSpec& port) {
    return (std::get<1>(port) ? kOptional : 0U) |
           (std::get<2>(port) ? kVariadic : 0U);
  };
  for (const PortSpec& port : inputs)
    schema.Input(std::get<0>(port), "", flags(port));
  for (const PortSpec& port : outputs)
    schema.Output(std::get<0>(port), "", flags(port));
  for (const auto& [name, is_required, preset] : keywords)
    schema.args.push_back(SpecOf(name, is_required, preset));

  if (gradient.empty()) {
    schema.NoGradient("define one with the method `gradient` of its function");
    HideGradientOf(type);
  } else {
    const auto count = static_cast<int>(outputs.size());
    kind.gradient = [=](const void*, GradientBuilder& g) {
      Values operands;
      for (int i = 0; i < count; ++i) operands.push_back(g.output_grad(i));
      for (int i = 0; gradient_reads_outputs && i < count; ++i)
        operands.push_back(g.output(i));
      operands.insert(operands.end(), g.inputs().begin(), g.inputs().end());
      g.SetInputGrads(g.Op(gradient, operands, g.args(), g.num_inputs()));
    };
  }
  // Python empties this module when it ends, which it may not do for others.
  nb::module_::import_("doppio._core")
      .attr("_definitions")
      .attr("add")(definition);
  AddEverywhere(kind);
}

}  // namespace

bool IsWrittenInPython(const std::string& type) {
  return TypesFromPython().contains(type);
}

void BindOperators(nb::module_& m) {
  m.attr("_definitions") = nb::set();
  m.def("define_operator", DefineOperator, "definition"_a, "type"_a, "doc"_a,
        "inputs"_a, "outputs"_a, "keywords"_a, "gradient_of"_a, "gradient"_a,
        "gradient_reads_outputs"_a, "For doppio.operator.");
}

}  // namespace doppio::python
