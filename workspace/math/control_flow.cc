// Loops and branches.

#include <algorithm>

#include "doppio/workspace/math/operations.h"
#include "doppio/workspace/math/traced_function.h"
#include "doppio/workspace/math/transforms.h"

namespace doppio::math {
namespace {

Symbols ApplyControl(ControlFlow flow, const Symbols& inputs,
                     const ArrayTypes& results) {
  return WriteOrRun(inputs, [&](Trace& trace) {
    return trace.Apply(std::move(flow), inputs, results);
  });
}

Symbol AsCondition(const Symbols& given) {
  if (given.size() != 1 || given[0].rank() > 0 ||
      given[0].dtype() != DType::kBool)
    Refuse("a condition must be one bool, but is {}",
           given.size() == 1 ? given[0].ToString() : "not one array");
  return given[0];
}

// Gives each plain number among the results the type that is wanted there, if
// it would take that in a sum.
Symbols Conformed(Symbols results, const ArrayTypes& wanted) {
  for (size_t i = 0; i < std::min(results.size(), wanted.size()); ++i) {
    const Symbol like = Tensor::Zeros(wanted[i].dtype, {});
    if (TypeOf(results[i]).is_weak &&
        CommonType({results[i], like}) == like.dtype())
      results[i] = Converted(results[i], like.dtype());
  }
  return results;
}

// Traces a loop's step until it gives its carried values the types that it gets
// them in. A plain number takes the type that the step gives it, and with
// `may_grow` an extent that changes becomes open.
TracedFunction TraceStep(const Body& step, Symbols& carried,
                         const Symbols& sequences, bool may_grow) {
  for (Symbol& x : carried) x = Converted(x, Widened(x.dtype()));
  ArrayTypes types = TypesOf(carried), rows = TypesOf(sequences);
  for (ArrayType& type : types) type.label = 0;
  for (ArrayType& row : rows)
    row = {row.dtype, {row.extents.begin() + 1, row.extents.end()}};
  while (true) {
    ArrayTypes arguments = types;
    arguments.insert(arguments.end(), rows.begin(), rows.end());
    TracedFunction traced = TraceFunction(
        [&](const Symbols& x) { return Conformed(CallUsers(step, x), types); },
        arguments, Chained({carried, sequences}));
    if (traced.results.size() < carried.size() || traced.results.empty())
      Refuse(
          "the step must return all {} carried values, and something at least, "
          "but returns {}",
          carried.size(), traced.results.size());
    bool is_settled = true;
    for (size_t i = 0; i < carried.size(); ++i) {
      ArrayType& before = types[i];
      const ArrayType& after = traced.results[i];
      const bool may_convert =
          before.is_weak &&
          CommonType({carried[i], Tensor::Zeros(after.dtype, {})}) ==
              after.dtype;
      if (before.rank() != after.rank() ||
          (before.dtype != after.dtype && !may_convert) ||
          (!may_grow && !MayMatch(before.extents, after.extents))) {
        Refuse("carried value {} starts as {}, but the step makes it {}", i,
               before.ToString(), after.ToString());
      }
      if (before.dtype != after.dtype || (before.is_weak && !after.is_weak)) {
        carried[i] = Converted(carried[i], after.dtype);
        before = {after.dtype, before.extents, after.is_weak};
        is_settled = false;
      }
      for (int k = 0; may_grow && k < before.rank(); ++k) {
        if (before.extents[k] == after.extents[k] || before.extents[k] == kOpen)
          continue;
        before.extents[k] = kOpen;
        is_settled = false;
      }
    }
    if (!is_settled) continue;
    std::ranges::copy(types, traced.results.begin());
    return traced;
  }
}

}  // namespace

Symbols scan(const Body& step, Symbols carried, const Symbols& sequences,
             const ScanOptions& options) {
  const CallSite site(step.where(), "scan");
  if (sequences.empty()) Refuse("it needs a sequence");
  if (options.checkpoint_every < 0)
    Refuse("checkpoint_every must not be negative, got {}",
           options.checkpoint_every);
  int64_t length = kOpen;
  for (const Symbol& x : sequences) {
    if (x.rank() == 0 || !MayMatch(length, ExtentsOf(x)[0]))
      Refuse("the sequences must have one length, but are {} and {}",
             sequences[0].ToString(), x.ToString());
    if (length < 0) length = ExtentsOf(x)[0];
  }
  TracedFunction traced = TraceStep(step, carried, sequences, false);
  for (size_t i = carried.size(); i < traced.results.size(); ++i) {
    ArrayType& stack = traced.results[i];
    stack = {Widened(stack.dtype), stack.extents};
    stack.extents.insert(stack.extents.begin(), length);
  }
  return ApplyControl({ControlFlow::Kind::kScan,
                       {std::move(traced.region)},
                       static_cast<int>(carried.size()),
                       static_cast<int>(sequences.size()),
                       options.reverse,
                       options.checkpoint_every},
                      Chained({carried, sequences, traced.captured}),
                      traced.results);
}

Symbols while_loop(const Body& condition, const Body& step, Symbols carried) {
  const CallSite site(step.where(), "while_loop");
  const std::string line = CallSite::Line();
  // The operator carries the condition, before the values.
  const auto with_condition = [&](const Symbols& values) {
    const CallSite own(line);
    return Chained(
        {{astype(AsCondition(CallUsers(condition, values)), DType::kBool)},
         values});
  };
  const size_t count = carried.size();
  carried = with_condition(carried);
  TracedFunction traced = TraceStep(
      [&](const Symbols& x) {
        const Symbols next = step(Symbols(x.begin() + 1, x.end()));
        const CallSite own(line);
        if (next.size() != count)
          Refuse("the step must return {} values, but returns {}", count,
                 next.size());
        return with_condition(next);
      },
      carried, {}, true);
  const Symbols last =
      ApplyControl({ControlFlow::Kind::kWhile,
                    {std::move(traced.region)},
                    static_cast<int>(carried.size())},
                   Chained({carried, traced.captured}), traced.results);
  return {last.begin() + 1, last.end()};
}

Symbols cond(const Operand& condition, const Body& if_true,
             const Body& if_false) {
  const CallSite site(condition, "cond");
  const Symbol chosen = AsCondition({condition});
  const auto trace_branch = [&](const Body& branch, const ArrayTypes& wanted) {
    return TraceFunction(
        [&](const Symbols&) {
          return Conformed(CallUsers(branch, {}), wanted);
        },
        {TypeOf(chosen)}, {chosen});
  };
  TracedFunction a = trace_branch(if_true, {}),
                 b = trace_branch(if_false, a.results);
  if (!std::ranges::equal(a.results, b.results, {}, &ArrayType::dtype,
                          &ArrayType::dtype))
    a = trace_branch(if_true, b.results);
  if (a.results.size() != b.results.size() || a.results.empty())
    Refuse("the branches must return as many arrays, but return {} and {}",
           a.results.size(), b.results.size());
  ArrayTypes results;
  for (size_t i = 0; i < a.results.size(); ++i) {
    const ArrayType &first = a.results[i], &second = b.results[i];
    if (first.dtype != second.dtype || first.rank() != second.rank())
      Refuse("result {} is {} in one branch, but {} in the other", i,
             first.ToString(), second.ToString());
    Ints extents = first.extents;
    for (int k = 0; k < first.rank(); ++k) {
      if (extents[k] != second.extents[k]) extents[k] = kOpen;
    }
    results.push_back({first.dtype, extents, first.is_weak && second.is_weak});
  }
  // Each takes the inputs of both.
  for (size_t i = 0; i < b.captured.size(); ++i)
    a.region.inputs.push_back(a.region.graph.NewValue());
  for (size_t i = 0; i < a.captured.size(); ++i)
    b.region.inputs.insert(b.region.inputs.begin() + 1,
                           b.region.graph.NewValue());
  return ApplyControl(
      {ControlFlow::Kind::kIf, {std::move(a.region), std::move(b.region)}},
      Chained({{chosen}, a.captured, b.captured}), results);
}

}  // namespace doppio::math
