// An operator against its reference, its paper cases and its own expansion.

#include <cmath>
#include <limits>

#include "doppio/core/error.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/check/trial.h"
#include "doppio/workspace/graph/graph.h"

namespace doppio::check {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// exp(1000) overflows every type. 3e9 overflows int32, while its fourth power
// still fits float32, so that an honest variance survives it.
constexpr double kSpecialValues[] = {std::numeric_limits<double>::quiet_NaN(),
                                     kInfinity,
                                     -kInfinity,
                                     0.0,
                                     -0.0,
                                     1000,
                                     -1000,
                                     3e9,
                                     -3e9};
// Larger cases add little, and references are slow.
constexpr int64_t kMostSpecialElements = 2048;

Comparer ComparerWith(const Function& reference, const Subject& subject,
                      const Tensors& inputs) {
  return Comparer(subject.output_names, inputs, {reference, Precise(subject)});
}

void ExpectSpecialValues(const Trial& trial, const Function& run,
                         const Function& reference) {
  const Subject& subject = trial.subject;
  int64_t elements = 0;
  for (const Tensor& input : subject.inputs) elements += input.size();
  if (trial.unrestricted.empty() || elements > kMostSpecialElements) return;
  const bool products = MultiplyAdds(subject) > 0;
  uint64_t draws = 0;
  for (const size_t i : trial.unrestricted) {
    const TensorType& type = subject.inputs[i].type();
    if (!IsFloat(type.dtype) || type.shape.size() == 0) continue;
    Tensors inputs = subject.inputs;
    for (const double value : kSpecialValues) {
      Reals reals = ToReals(subject.inputs[i]);
      const auto at =
          static_cast<int64_t>(Random(trial.seed).Below(draws++, reals.size()));
      reals[at] = value;
      inputs[i] = FromReals(type, reals);
      Comparer comparer = ComparerWith(reference, subject, inputs);
      if (std::isinf(value)) comparer.leeway = Leeway::kUndefined;
      if (products && !std::isfinite(value)) {
        comparer.leeway = i == 0 ? Leeway::kRegrouped : Leeway::kPadded;
      }
      const std::string name = ElementName(subject.input_names[i], type, at);
      InContext(fmt::format("with {} = {}", name, value), [&] {
        comparer.Expect(run(inputs), reference(inputs), "the reference");
      });
    }
  }
}

// Returns the number of elements compared.
int64_t ExpectExpansion(const Trial& trial, const Tensors& outputs) {
  const OperatorKind& kind = *trial.kind;
  if (!kind.expand || !kind.prepare || !IsFloat(trial.type)) return 0;
  Graph graph = ToGraph(*trial.subject.net, *trial.subject.registry);
  ExpandNodes(graph, [](const Node& node) { return node.is_original; });
  if (graph.nodes.size() == 1 && graph.nodes[0].is_original) return 0;
  Subject expanded = trial.subject;
  expanded.net = std::make_shared<NetDef>(ToNetDef(graph));
  return ComparerWith(Precise(expanded), trial.subject, expanded.inputs)
      .Expect(outputs,
              InContext("its expansion", [&] { return Run(expanded); }),
              "its expansion");
}

}  // namespace

void CheckReference(const Trial& trial, const CheckOptions&, Tally& tally) {
  const Subject& subject = trial.subject;
  const Function run = Runner(subject);
  const Tensors outputs = run(subject.inputs);
  int64_t compared = 0;
  if (trial.has_reference()) {
    const Function reference = ReferenceOf(trial);
    compared +=
        ComparerWith(reference, subject, subject.inputs)
            .Expect(outputs, reference(subject.inputs), "the reference");
    ExpectSpecialValues(trial, run, reference);
  }
  Comparer comparer = ComparerOf(subject);
  comparer.epsilon = EpsilonOf(DType::kFloat32);  // Paper has about six digits.
  compared += comparer.Expect(outputs, trial.on_paper, "the example");
  compared += ExpectExpansion(trial, outputs);
  tally.cases += compared > 0;
}

}  // namespace doppio::check
