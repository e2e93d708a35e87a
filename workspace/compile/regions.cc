// Scan, While and If as loops and branches.

#include <algorithm>
#include <deque>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/compile/lowering.h"
#include "doppio/workspace/graph/loop_types.h"
#include "doppio/workspace/graph/region.h"

namespace doppio::codegen {
namespace {

using Operands = std::vector<Operand>;

constexpr int64_t kMostCountedSteps = 10000;

class RegionWriter {
 public:
  RegionWriter(const ControlFlow& flow, const Emitter& emitter, Reports reports,
               Operands inputs, std::vector<bool> wanted)
      : flow_(flow),
        e_(emitter),
        reports_(reports),
        inputs_(std::move(inputs)),
        wanted_(std::move(wanted)) {}

  // An output is none if it depends on a mistake.
  Operands Write() { return flow_.is_loop() ? Loop() : Branch(); }

 private:
  // An output that is not wanted has its type, but no elements.
  Operands Inline(int index, Emitter inside, const Operands& inputs,
                  Mistakes& invalid) const {
    const Region& region = flow_.regions[index];
    Graph graph = region.graph;
    Lowering::Simplify(graph, region.outputs, /*is_net=*/false);
    inside.place += ", " + region.name;
    Lowering lowering(std::move(graph), inside,
                      {invalid, reports_.unsupported});
    for (size_t i = 0; i < region.inputs.size(); ++i) {
      if (region.inputs[i] && inputs[i])
        lowering.Bind(region.inputs[i], inputs[i]);
    }
    lowering.Run(Selected(region.outputs, wanted_));
    Operands outputs(wanted_.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Value output = region.outputs[i];
      DOPPIO_ENFORCE(output || !wanted_[i],
                     "it writes its output {} only on some paths", i);
      if (wanted_[i]) {
        outputs[i] = lowering.OperandOf(output);
      } else if (const auto type = lowering.TypeOf(output)) {
        outputs[i] = inside.Temporary("", *type);
      }
    }
    return outputs;
  }

  // Scratch memory outside the regions, named after a value within them.
  Operand Outside(Value value, const TensorType& type) const {
    Emitter named = e_;
    if (value && !flow_.body().graph.names[value.id].empty())
      named.name = flow_.body().graph.names[value.id];
    return named.Temporary("", type);
  }

  Expr ConditionIn(const Operand& x) const {
    DOPPIO_ENFORCE(x.dtype() == DType::kBool && x.size() == 1,
                   "the condition must be one bool, got {}", x.type.ToString());
    return e_.Read(x.As({}), {});
  }

  Operands Branch() {
    Statement branch = {.kind = Statement::kBranch,
                        .condition = ConditionIn(inputs_[0])};
    if (branch.condition->kind == Term::kConstant)
      return Inline(branch.condition->bits ? 0 : 1, e_, inputs_,
                    reports_.invalid);
    Operands outputs(wanted_.size());
    bool any_runs = false;
    for (const int index : {0, 1}) {
      Block& block = index == 0 ? branch.body : branch.otherwise;
      const Emitter inside = e_.Within(block);
      Mistakes invalid;
      const Operands results = Inline(index, inside, inputs_, invalid);
      if (invalid.empty()) {
        any_runs = true;
        Deliver(inside, results, outputs);
        continue;
      }
      // As in the runtime, a branch that refuses these shapes fails if taken.
      const Error& error = invalid.errors()[0];
      if (index == 1 && !any_runs) reports_.invalid.Add(error);
      block.clear();
      Emitter failing = inside;
      failing.place = Join(error.places(), ": ");
      failing.FailIf({}, e_.p.Number(DType::kBool, 1), error.cause());
    }
    e_.Append(std::move(branch));
    return outputs;
  }

  void Deliver(const Emitter& inside, const Operands& results,
               Operands& outputs) const {
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!results[i]) continue;
      if (!outputs[i])
        outputs[i] = Outside(flow_.body().outputs[i], results[i].type);
      DOPPIO_ENFORCE(
          outputs[i].type == results[i].type,
          "one branch gives {} and the other {}, so the shape depends on data",
          outputs[i].type.ToString(), results[i].type.ToString());
      if (wanted_[i]) inside.Copy(results[i], outputs[i]);
    }
  }

  // Of a While whose condition follows from constants, as an ONNX Loop's count
  // does. It lowers the body for each step, and throws the statements away.
  std::optional<int64_t> CountSteps() const {
    Mistakes ignored;
    std::vector<bool> carried(wanted_.size());
    std::fill_n(carried.begin(), flow_.num_carried, true);
    const RegionWriter trial(flow_, e_, {ignored, ignored}, inputs_, carried);
    Operands ports = inputs_;
    for (int64_t steps = 0; steps <= kMostCountedSteps && ports[0]; ++steps) {
      const Expr goes_on = ConditionIn(ports[0]);
      if (goes_on->kind != Term::kConstant) break;
      if (!goes_on->bits) return steps;
      Block unused;
      std::copy_n(trial.Inline(0, e_.Within(unused), ports, ignored).begin(),
                  flow_.num_carried, ports.begin());
    }
    return std::nullopt;
  }

  std::optional<int64_t> NumSteps() const {
    if (flow_.kind == ControlFlow::Kind::kWhile)
      return std::ssize(wanted_) > flow_.num_carried ? CountSteps()
                                                     : std::nullopt;
    std::vector<const TensorType*> sequences;
    for (int i = flow_.num_carried; i < flow_.first_captured(); ++i)
      sequences.push_back(&inputs_[i].type);
    return NumberOfSteps(flow_, sequences);
  }

  Operands Loop() {
    const int64_t steps = NumSteps().value_or(-1);
    const bool is_counted = steps >= 0;
    const int carried = flow_.num_carried;
    const bool is_live = flow_.has_effects || std::ranges::count(wanted_, true);
    // Any carried value may lead to what is wanted.
    std::fill_n(wanted_.begin(), carried, is_live);
    const Affine counter = is_counted ? e_.Over(steps) : 0;
    const Affine row = flow_.reverse ? steps - 1 - counter : counter;
    Operands ports = inputs_;
    for (int i = carried; i < flow_.first_captured(); ++i)
      ports[i] = inputs_[i].Part({row});
    if (steps == 1) return OneStep(ports);

    for (int i = 0; i < carried; ++i) {
      if (!inputs_[i]) continue;
      ports[i] = Outside(flow_.body().inputs[i], inputs_[i].type);
      e_.Copy(inputs_[i], ports[i]);
    }
    Statement loop = {.kind = is_counted ? Statement::kLoop : Statement::kWhile,
                      .axes = counter.axes()};
    const Emitter inside = e_.Within(loop.body);
    const Operands results = Inline(0, inside, ports, reports_.invalid);
    Operands outputs(results.size()), sources, targets;
    for (int i = 0; i < std::ssize(results); ++i) {
      if (!results[i]) return outputs;
      if (i >= carried) {
        DOPPIO_ENFORCE(
            is_counted || !wanted_[i],
            "its number of steps depends on data or is over {}, so it cannot "
            "keep a value from each, as a stacked output or its gradient must",
            kMostCountedSteps);
        if (!is_counted) continue;
        outputs[i] = Outside(
            flow_.body().outputs[i],
            {results[i].dtype(), Shape{steps}.Concat(results[i].shape())});
        if (wanted_[i]) inside.Copy(results[i], outputs[i].Part({row}));
        continue;
      }
      if (!ports[i]) {
        ports[i] = Outside(flow_.body().outputs[i], results[i].type);
        e_.Fill(ports[i], e_.p.Number(ports[i].dtype(), i == 0));
      }
      EnforceCarriedType(flow_, i, ports[i].type, results[i].type);
      sources.push_back(results[i]);
      targets.push_back(outputs[i] = ports[i]);
    }
    inside.CopyAtOnce(sources, targets);
    if (!is_counted) loop.condition = ConditionIn(ports[0]);
    if (is_live && steps != 0) e_.Append(std::move(loop));
    return outputs;
  }

  // With no loop, the body is fused with what is around it.
  Operands OneStep(const Operands& ports) const {
    Operands results = Inline(0, e_, ports, reports_.invalid);
    for (int i = 0; i < std::ssize(results); ++i) {
      if (!results[i]) continue;
      if (i >= flow_.num_carried) {
        results[i] = results[i].As(Shape{1}.Concat(results[i].shape()));
      } else {
        EnforceCarriedType(flow_, i, ports[i].type, results[i].type);
      }
    }
    return results;
  }

  const ControlFlow& flow_;
  const Emitter e_;
  const Reports reports_;
  const Operands inputs_;
  std::vector<bool> wanted_;
};

}  // namespace

void Lowering::LowerRegions(const Node& node, const std::vector<bool>& wanted) {
  const Emitter emitter = EmitterFor(node);
  const bool is_live = node.has_effects() || std::ranges::count(wanted, true);
  Operands inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value input = node.inputs[i];
    Operand& operand = inputs.emplace_back(OperandOf(input));
    if (!input || operand) continue;
    if (!TypeOf(input) || (is_live && node.Reads(i))) return;
    operand = emitter.Temporary("", *TypeOf(input));  // Only for its shape.
  }
  const Operands outputs =
      RegionWriter(*node.control, emitter, reports_, inputs, wanted).Write();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (node.outputs[i] && outputs[i]) Bind(node.outputs[i], outputs[i]);
  }
}

}  // namespace doppio::codegen
