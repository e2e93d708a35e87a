// The update rules of the dense optimizers. Each is one formula, and so one
// pass over memory. State that decays is flushed to 0 before it turns
// subnormal, since arithmetic on such numbers is a hundred times slower.

#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "doppio/core/operator.h"
#include "doppio/operators/elementwise/formula.h"

namespace doppio::optimizer {
namespace {

// What a reference works on, in the order of the table.
struct Element {
  std::array<double, 6> in = {};
  std::array<double, 3> arg = {};
};
using Outputs = std::array<double, 4>;

struct Setting {
  std::string_view name, doc;
  double initial, other;
};

struct Rule {
  std::string_view name, doc;
  // `lr` and `iter` have one element, and the others the first one's shape.
  std::vector<std::string_view> inputs, outputs;
  std::vector<Setting> settings;
  std::string formula;
  Outputs (*reference)(const Element&);
};

Outputs PlainMomentum(const Element& e) {
  const double step = e.in[2] * e.in[0], velocity = e.arg[0] * e.in[1] + step;
  const double change = e.arg[1] != 0 ? e.arg[0] * velocity + step : velocity;
  return {change, velocity, e.in[3] - change};
}

std::vector<Rule> MakeRules() {
  const std::vector<Setting> momentum = {
      {"momentum", "How much of the velocity stays.", 0, 0.9},
      {"nesterov", "1 looks one step ahead.", 0, 1}};
  const std::string momentum_step =
      "v = flush(momentum * moment + lr * grad); change = nesterov ? momentum "
      "* v + lr * grad : v; change, v";
  return {
      {"Adam",
       "A step of Adam after `iter` earlier ones. As in Caffe2, the step is "
       "added, so lr is negative, and epsilon is "
       "added before the correction of bias.",
       {"param", "moment_1", "moment_2", "grad", "lr", "iter"},
       {"output_param", "output_moment_1", "output_moment_2", "output_grad"},
       {{"beta1", "The decay of the gradient's mean.", 0.9, 0.5},
        {"beta2", "The decay of its mean square.", 0.999, 0.75},
        {"epsilon", "Added to the root mean square.", 1e-5, 0.25}},
       "m = flush(beta1 * moment_1 + (1 - beta1) * grad);"
       "v = flush(beta2 * moment_2 + (1 - beta2) * grad * grad);"
       "correction = -sqrt(-expm1((iter + 1) * log(beta2))) / expm1((iter + 1) "
       "* log(beta1));"
       "direction = m / (sqrt(v) + epsilon);"
       "param + lr * correction * direction, m, v, correction * direction",
       [](const Element& e) -> Outputs {
         const auto [param, m0, v0, grad, lr, iter] = e.in;
         const auto [beta1, beta2, epsilon] = e.arg;
         const double m = m0 * beta1 + (1 - beta1) * grad,
                      v = v0 * beta2 + (1 - beta2) * grad * grad;
         const double step = m / (1 - std::pow(beta1, iter + 1)) *
                             std::sqrt(1 - std::pow(beta2, iter + 1)) /
                             (std::sqrt(v) + epsilon);
         return {param + lr * step, m, v, step};
       }},
      {"Adagrad",
       "A step of Adagrad. The step is added, so lr is negative.",
       {"param", "moment", "grad", "lr"},
       {"output_param", "output_moment", "output_effective_lr",
        "output_update"},
       {{"epsilon", "Added to the root of the sum of squares.", 1e-5, 0.25},
        {"decay", "How much of that sum stays.", 1, 0.75},
        {"weight_decay", "Adds this much of param to the gradient.", 0, 0.125}},
       "g = weight_decay ? grad + weight_decay * param : grad; h = flush(decay "
       "* moment + g * g);"
       "rate = lr / (sqrt(h) + epsilon); param + rate * g, h, rate, rate * g",
       [](const Element& e) -> Outputs {
         const double g = e.in[2] + e.arg[2] * e.in[0],
                      h = e.arg[1] * e.in[1] + g * g;
         const double root = std::sqrt(h) + e.arg[0];
         return {e.in[0] + e.in[3] * g / root, h, e.in[3] / root,
                 e.in[3] * g / root};
       }},
      {"MomentumSGD",
       "The step of gradient descent with momentum, for the caller to "
       "subtract.",
       {"grad", "moment", "lr"},
       {"output_grad", "output_moment"},
       momentum,
       momentum_step,
       PlainMomentum},
      {"MomentumSGDUpdate",
       "MomentumSGD, with the step subtracted from param, so lr is positive.",
       {"grad", "moment", "lr", "param"},
       {"output_grad", "output_moment", "output_param"},
       momentum,
       momentum_step + ", param - change",
       PlainMomentum},
      {"RmsProp",
       "The step of RMSProp with momentum, for the caller to apply.",
       {"grad", "mean_squares", "moment", "lr"},
       {"output_grad", "output_mean_squares", "output_moment"},
       {{"decay", "How much of the mean square stays.", 0.9, 0.5},
        {"momentum", "How much of the velocity stays.", 0, 0.75},
        {"epsilon", "Added to the mean square.", 1e-5, 0.25}},
       "s = flush(decay * mean_squares + (1 - decay) * grad * grad);"
       "v = flush(momentum * moment + lr * grad / sqrt(epsilon + s)); v, s, v",
       [](const Element& e) -> Outputs {
         const double s =
             e.in[1] + (1 - e.arg[0]) * (e.in[0] * e.in[0] - e.in[1]);
         const double v =
             e.in[2] * e.arg[1] + e.in[3] * e.in[0] / std::sqrt(e.arg[2] + s);
         return {v, s, v};
       }},
  };
}

bool IsScalar(std::string_view input) {
  return input == "lr" || input == "iter";
}

template <class>
using AnInput = In<double>;
template <class>
using AResult = Result<double>;

struct Update {
  const Rule* rule;
  std::array<double, 3> values = {};

  void Describe(Schema& s) {
    s.Doc(rule->doc);
    for (const std::string_view input : rule->inputs) {
      s.Input(input, IsScalar(input) ? "One element." : "",
              input == "iter" ? kNoGradient : PortFlags());
    }
    for (const std::string_view output : rule->outputs)
      s.Output(output, "", kOptional);
    for (size_t i = 0; i < rule->settings.size(); ++i) {
      values[i] = rule->settings[i].initial;
      s.Arg(rule->settings[i].name, &values[i], rule->settings[i].doc);
    }
  }

  void Expand(Builder& b) const {
    std::string text;
    Values inputs = b.inputs();
    for (size_t i = 0; i < inputs.size(); ++i) {
      text += fmt::format("{}{}", rule->inputs[i],
                          i + 1 < inputs.size() ? ", " : " -> ");
      inputs[i] = IsScalar(rule->inputs[i])
                      ? b.Op("CastLike",
                             {elementwise::AsScalar(b, inputs[i]), inputs[0]})
                  : i > 0 ? b.Op("EnsureLike", {inputs[i], inputs[0]})
                          : inputs[i];
    }
    for (size_t i = 0; i < rule->settings.size(); ++i)
      text += fmt::format("{} = {}; ", rule->settings[i].name, values[i]);
    b.SetOutputs(b.Op("Formula", inputs, {{"formula", text + rule->formula}},
                      static_cast<int>(rule->outputs.size())));
  }

  void Plain(const std::vector<In<double>>& inputs,
             const std::vector<Result<double>>& outputs) const {
    for (const Result<double>& output : outputs)
      output.Resize(inputs[0].shape());
    for (int64_t i = 0; i < inputs[0].size(); ++i) {
      Element element = {{}, values};
      for (size_t k = 0; k < inputs.size(); ++k)
        element.in[k] = inputs[k][i % inputs[k].size()];
      for (size_t k = 0; k < outputs.size(); ++k)
        outputs[k][i] = rule->reference(element)[k];
    }
  }

  void Examples(Samples& s) const {
    const Shape shape = {s.Size(0, 3), s.Size(1, 100)};
    std::vector<Sample> inputs;
    for (const std::string_view input : rule->inputs) {
      inputs.push_back(input == "iter"   ? Integers({1}, 0, 30)
                       : input == "lr"   ? Uniform({1}, -1, -0.1)
                       : input == "grad" ? Uniform(shape, -2, 2)
                                         : Uniform(shape, 0.2, 2));
    }
    Arguments others;
    for (const Setting& setting : rule->settings)
      others.Set({setting.name, setting.other});
    s.Add("defaults", {}).inputs = inputs;
    s.Add("other settings", {}, others).inputs = inputs;
    inputs[1] = Normal({7, 7});
    s.Add("wrong shape", {}).Fails("[7, 7]").inputs = inputs;
  }
};

// Gives Reference a parameter for each port.
template <class Inputs, class Results>
struct UpdateWith;
template <size_t... kInputs, size_t... kResults>
struct UpdateWith<std::index_sequence<kInputs...>,
                  std::index_sequence<kResults...>> : Update {
  void Reference(AnInput<decltype(kInputs)>... inputs,
                 AResult<decltype(kResults)>... results) const {
    Plain({inputs...}, {results...});
  }
};

template <size_t kInputs, size_t kResults>
void Add(Registry& r, const Rule& rule) {
  r.AddReal(rule.name, UpdateWith<std::make_index_sequence<kInputs>,
                                  std::make_index_sequence<kResults>>{{&rule}});
}

}  // namespace

void RegisterUpdates(Registry& r) {
  static const auto& rules = *new std::vector<Rule>(MakeRules());
  Add<6, 4>(r, rules[0]);
  Add<4, 4>(r, rules[1]);
  Add<3, 2>(r, rules[2]);
  Add<4, 3>(r, rules[3]);
  Add<4, 3>(r, rules[4]);
}

}  // namespace doppio::optimizer
