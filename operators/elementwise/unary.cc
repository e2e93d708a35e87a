#include "doppio/operators/elementwise/unary.h"

#include <string>
#include <vector>

#include "doppio/core/operator.h"
#include "doppio/operators/elementwise/formula.h"

namespace doppio::elementwise {
namespace {

struct Parameterised {
  const UnaryFunction* function;
  std::array<double, 2> values = {function->parameters[0].initial,
                                  function->parameters[1].initial};

  void DescribeParameters(Schema& s) {
    for (const int i : {0, 1}) {
      const UnaryParameter& parameter = function->parameters[i];
      if (!parameter.name.empty())
        s.Arg(parameter.name, &values[i], parameter.doc);
    }
  }

  std::string FormulaOf(std::string_view inputs, std::string_view body) const {
    std::string text = fmt::format("{} -> ", inputs);
    for (const int i : {0, 1}) {
      const std::string_view name = function->parameters[i].name;
      if (!name.empty()) text += fmt::format("{} = {}; ", name, values[i]);
    }
    return text.append(body);
  }

  std::string_view GradientInputs() const {
    return function->gradient.substr(0, function->gradient.find(" ->"));
  }
  std::vector<std::string_view> GradientPorts() const {
    std::vector<std::string_view> ports;
    const std::string_view list = GradientInputs();
    for (size_t at = 0; at < list.size(); at += ports.back().size() + 2) {
      ports.push_back(list.substr(at, list.find(',', at) - at));
    }
    return ports;
  }
};

struct Unary : Parameterised {
  void Describe(Schema& s) {
    DescribeParameters(s.Doc(function->doc).Input("X").Output("Y"));
  }

  void Expand(Builder& b) const {
    b.SetOutput(0, b.Formula(FormulaOf("X", function->formula), b.inputs()));
  }

  void Gradient(GradientBuilder& g) const {
    if (function->gradient.empty() ||
        (function->gradient_needs_signs && (values[0] < 0 || values[1] < 0))) {
      return DifferentiateFormula(FormulaOf("X", function->formula), g);
    }
    Values inputs;
    for (const std::string_view port : GradientPorts()) {
      inputs.push_back(port == "X"   ? g.input(0)
                       : port == "Y" ? g.output(0)
                                     : g.output_grad(0));
    }
    g.SetInputGrad(
        0, g.Op(fmt::format("{}Gradient", function->name), inputs, g.args()));
  }

  template <class T>
  void Reference(In<T> x, Result<T> y) const {
    y.Resize(x.shape());
    for (int64_t i = 0; i < x.size(); ++i) {
      if constexpr (kIsComplex<T>) {
        y[i] = function->complex_reference(x[i], values[0]);
      } else {
        y[i] = function->reference({x[i], values[0], values[1]});
      }
    }
  }

  void Examples(Samples& s) const {
    const Shape shape = {s.Size(0, 3), s.Size(1, 150)};
    const Sample x = function->low < function->high
                         ? Uniform(shape, function->low, function->high)
                         : Normal(shape);
    s.Add("defaults", {x});
    Arguments others, negative;
    for (const UnaryParameter& parameter : function->parameters) {
      if (parameter.name.empty()) continue;
      others.Set({parameter.name, parameter.other});
      negative.Set({parameter.name, -parameter.other});
    }
    if (!others.empty()) s.Add("other parameters", {x}, others);
    if (function->gradient_needs_signs)
      s.Add("negative parameters", {x}, negative);
  }
};

struct UnaryGradient : Parameterised {
  void Describe(Schema& s) {
    for (const std::string_view port : GradientPorts()) s.Input(port);
    DescribeParameters(s.GradientOf(function->name).Output("dX"));
  }

  void Expand(Builder& b) const {
    const std::string_view inputs = GradientInputs();
    b.SetOutput(
        0, b.Formula(
               FormulaOf(inputs, function->gradient.substr(inputs.size() + 3)),
               b.inputs()));
  }
};

}  // namespace

void RegisterUnary(Registry& r, const UnaryFunction& function) {
  if (function.complex_reference) {
    r.AddRealAndComplex(function.name, Unary{{&function}});
  } else {
    r.AddReal(function.name, Unary{{&function}});
  }
  if (!function.gradient.empty()) {
    r.AddReal(fmt::format("{}Gradient", function.name),
              UnaryGradient{{&function}});
  }
}

}  // namespace doppio::elementwise
