#include "doppio/workspace/check/backward_subject.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <unordered_set>

#include "doppio/core/error.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/workspace/backward.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/graph/region.h"

namespace doppio::check {
namespace {

bool IsSquare(const Shape& shape) {
  return shape.rank() >= 2 && shape[-1] == shape[-2];
}

bool IsHermitian(const Tensor& tensor) {
  const Tensor wide = tensor.Cast(DType::kComplex128);
  const Complex128* a = wide.data<Complex128>();
  const int64_t n = tensor.shape()[-1];
  const double tolerance =
      32 * EpsilonOf(tensor.dtype()) * TypicalSize(ToReals(tensor));
  for (int64_t k = 0; k < tensor.size(); ++k) {
    const int64_t i = k / n % n, j = k % n;
    const Complex128 mirror = a[k + (j - i) * (n - 1)];
    if (std::abs(a[k] - std::conj(mirror)) > tolerance) return false;
  }
  return true;
}

bool MayBeFloat(const OperatorKind& kind, size_t output) {
  constexpr DTypeSet kFloats = SetOf(DType::kFloat32) | SetOf(DType::kFloat64) |
                               SetOf(DType::kComplex64) |
                               SetOf(DType::kComplex128);
  return kind.overloads.empty() ||
         std::ranges::any_of(kind.overloads, [&](const Overload& overload) {
           return overload.signature.Output(output) & kFloats;
         });
}

// Where an input's values go.
struct Uses {
  bool differentiable = false;
  // Through a port that stops gradients, where differences would disagree.
  bool stopped = false;
  bool hermitian_itself = false, hermitian_later = false;
};

void Merge(const Uses& from, Uses& into) {
  into.differentiable |= from.differentiable;
  into.stopped |= from.stopped;
  into.hermitian_itself |= from.hermitian_itself;
  into.hermitian_later |= from.hermitian_later;
}

void AddUses(const Graph& graph, std::vector<Uses>& all);

// What a step does with a carried value, it does with the last step's result.
void AddUsesInRegions(const Node& node, std::vector<Uses>& all) {
  const ControlFlow& flow = *node.control;
  for (const Region& region : flow.regions) {
    std::vector<Uses> inside(region.graph.num_values());
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!region.outputs[i] || !node.outputs[i]) continue;
      Uses later = all[node.outputs[i].id];
      later.differentiable = true;
      Merge(later, inside[region.outputs[i].id]);
    }
    for (int round = 0; round <= flow.num_carried; ++round) {
      AddUses(region.graph, inside);
      for (int i = 0; i < flow.num_carried; ++i)
        Merge(inside[region.inputs[i].id], inside[region.outputs[i].id]);
    }
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (!node.inputs[i]) continue;
      Merge(inside[region.inputs[i].id], all[node.inputs[i].id]);
      all[node.inputs[i].id].differentiable |= i < flow.num_carried;
    }
  }
}

// By value. Each inherits from the results that its gradient comes through.
void AddUses(const Graph& graph, std::vector<Uses>& all) {
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (node.control) {
      AddUsesInRegions(node, all);
      continue;
    }
    const Schema& schema = node.kind->schema;
    Uses later;
    bool gives_floats = false;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!node.outputs[i] || !MayBeFloat(*node.kind, i)) continue;
      if (!schema.outputs.empty() && schema.output(i).Is(kNoGradient)) continue;
      gives_floats = true;
      later.stopped |= all[node.outputs[i].id].stopped;
      later.hermitian_later |= all[node.outputs[i].id].hermitian_later;
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Port port = schema.inputs.empty() ? Port() : schema.input(i);
      if (!node.inputs[i] || port.Is(kShapeOnly)) continue;
      Uses& uses = all[node.inputs[i].id];
      const bool flows = !port.Is(kNoGradient);
      uses.differentiable |= flows;
      uses.stopped |= flows ? later.stopped : gives_floats;
      uses.hermitian_itself |= port.Is(kHermitian);
      uses.hermitian_later |=
          port.Is(kHermitian) || (flows && later.hermitian_later);
    }
  }
}

// Gives names that no blob of a subject has.
class FreshNames {
 public:
  explicit FreshNames(const Subject& subject)
      : taken_(subject.input_names.begin(), subject.input_names.end()) {
    for (const OperatorDef& op : subject.net->op()) {
      taken_.insert(op.output().begin(), op.output().end());
    }
  }

  std::string Like(std::string name) {
    while (!taken_.insert(name).second) name += '2';
    return name;
  }

 private:
  std::unordered_set<std::string> taken_;
};

// Whether the backward pass is refused by an operator's own choice, and not by
// a mistake in a rule. It is tried again with rules that say which.
bool IsDeliberate(const Subject& subject, const Tensors& outputs,
                  const Derivative& derivative) {
  bool refused = false;
  Registry watched = *subject.registry;
  for (const std::string& name : watched.Names()) {
    const OperatorKind& kind = subject.registry->Get(name);
    const bool is_exempt = !kind.schema.no_gradient_reason.empty() ||
                           !kind.schema.gradient_of.empty() ||
                           kind.run_on_blobs;
    if (!kind.gradient && (kind.expand || !is_exempt)) continue;
    OperatorKind spy = kind;
    spy.gradient = [&](const void* op, GradientBuilder& g) {
      try {
        DOPPIO_ENFORCE(kind.gradient, "it has no rule");
        kind.gradient(op, g);
      } catch (const Error&) {
        refused = true;
        throw;
      }
    };
    watched.Replace(std::move(spy));
  }
  Subject again = subject;
  again.registry = &watched;
  try {
    Backward(again, outputs, derivative, Random());
  } catch (const Error&) {
    return refused;
  }
  return false;
}

}  // namespace

std::vector<std::vector<size_t>> InGroups(const std::vector<size_t>& items) {
  std::vector<std::vector<size_t>> groups(std::min(items.size(), kMostGroups));
  for (size_t i = 0; i < items.size(); ++i) {
    groups[i * groups.size() / items.size()].push_back(items[i]);
  }
  return groups;
}

Derivative DerivativeOf(const Subject& subject, const Tensors& outputs) {
  Derivative derivative;
  const Graph graph = ToGraph(*subject.net, *subject.registry);
  const std::vector<int> producers = Producers(graph);
  std::vector<Uses> all_uses(graph.num_values());
  AddUses(graph, all_uses);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Value value = graph.Last(subject.output_names[i]);
    if (!IsFloat(outputs[i].dtype()) || !value || producers[value.id] < 0) {
      continue;
    }
    const Node& node = graph.nodes[producers[value.id]];
    const Schema& schema = node.kind->schema;
    const auto port = std::ranges::find(node.outputs, value);
    if (schema.outputs.empty() ||
        !schema.output(port - node.outputs.begin()).Is(kNoGradient)) {
      derivative.of.push_back(i);
    }
  }
  for (size_t i = 0; i < subject.inputs.size(); ++i) {
    const Tensor& input = subject.inputs[i];
    const Value value = graph.Fed(subject.input_names[i]);
    if (!IsFloat(input.dtype()) || !value) continue;
    const Uses& uses = all_uses[value.id];
    if (!uses.differentiable || uses.stopped) continue;
    derivative.wrt.push_back(
        {i, IsSquare(input.shape()) &&
                (uses.hermitian_itself ||
                 (uses.hermitian_later && IsHermitian(input)))});
  }
  return derivative;
}

Subject Backward(const Subject& subject, const Tensors& outputs,
                 const Derivative& derivative, Random random) {
  Subject backward = subject;
  backward.output_names.clear();
  FreshNames names(subject);
  std::vector<GradientName> of, wrt;
  for (const size_t i : derivative.of) {
    const std::string& name = subject.output_names[i];
    const TensorType& type = outputs[i].type();
    of.push_back({name, names.Like(name + "_seed")});
    backward.input_names.push_back(of.back().gradient);
    backward.inputs.push_back(
        FromReals(type, RandomWeights(type.shape.size() * PartsOf(type.dtype),
                                      random.Fork(i))));
  }
  for (const Variable& variable : derivative.wrt) {
    const std::string& name = subject.input_names[variable.input];
    wrt.push_back({name, names.Like(name + "_grad")});
    backward.output_names.push_back(wrt.back().gradient);
  }
  backward.net = std::make_shared<NetDef>(
      WithBackwardPass(*subject.net, of, wrt, *subject.registry));
  return backward;
}

std::optional<Subject> TryBackward(const Subject& subject,
                                   const Tensors& outputs,
                                   Derivative& derivative, Random random,
                                   std::string& note) {
  if (derivative.of.empty() || derivative.wrt.empty()) {
    return std::nullopt;
  }
  try {
    return Backward(subject, outputs, derivative, random);
  } catch (const Error&) {
    std::vector<size_t> accepted;
    for (const std::vector<size_t>& group : InGroups(derivative.of)) {
      const Derivative alone = {group, derivative.wrt};
      try {
        Backward(subject, outputs, alone, random);
        accepted.insert(accepted.end(), group.begin(), group.end());
      } catch (const Error& error) {
        if (error.code() == ErrorCode::kNotFound) throw;
        // Outputs after the first may be saved for the backward pass alone.
        if (accepted.empty() && !IsDeliberate(subject, outputs, alone)) {
          throw;
        }
        note = error.what();
      }
    }
    derivative.of = accepted;
  }
  if (derivative.of.empty()) return std::nullopt;
  return Backward(subject, outputs, derivative, random);
}

}  // namespace doppio::check
