#include "doppio/workspace/onnx/translate_node.h"

#include <algorithm>

#include "doppio/workspace/onnx/functions.h"
#include "doppio/workspace/onnx/narrow_types.h"
#include "doppio/workspace/onnx/tensors.h"

namespace doppio::onnx {
namespace {

RankedValues ApplyTranslation(const Translations::Entry& entry,
                              const file::Node& node, RankedValues inputs,
                              ImportContext& context) {
  const std::string type = FullType(node);
  DOPPIO_ENFORCE(context.opset > 0 || type != node.op_type(),
                 "the model names no opset");
  for (size_t i = 0; i < inputs.size(); ++i) {
    RankedValue& x = inputs[i];
    if (!x) continue;
    DOPPIO_ENFORCE(!x->sequence || entry.traits & Translations::kSequences,
                   "input {} must be a tensor, not a sequence", i);
    // Before opset 7, broadcasting counted axes from the first.
    if (!(entry.traits & Translations::kAnyRank) || context.opset < 7)
      x = OfFixedRank(x);
  }
  SourceNode source(node, std::move(inputs), context);
  RankedValues results = entry.traits & Translations::kExact
                             ? entry.translate(source)
                             : TranslateWidened(type, entry.translate, source);
  source.EnforceAllRead();
  for (int i = 0; i < node.output_size(); ++i) {
    DOPPIO_ENFORCE(!source.Wants(i) || (i < std::ssize(results) && results[i]),
                   kLack, "output {} is not supported", i);
  }
  return results;
}

// An operator that refuses the likeliest rank of an input tells that it has
// another, as after a squeeze that may have done nothing.
RankedValues ApplyAtFittingRank(const Translations::Entry& entry,
                                const file::Node& node,
                                const RankedValues& inputs,
                                ImportContext& context) {
  const size_t first = context.graph.num_nodes();
  for (const RankedValue x : inputs) {
    if (!x || !x->rank_varies) continue;
    const int likeliest = x->rank;
    for (const int change : {0, 1, -1, 2, -2}) {
      x->rank = likeliest + change;
      if (x->rank < 0 || x->rank > Shape::kMaxRank) continue;
      try {
        return ApplyTranslation(entry, node, inputs, context);
      } catch (const Error&) {
        context.graph.DropNodesFrom(first);
      }
    }
    x->rank = likeliest;
  }
  return ApplyTranslation(entry, node, inputs, context);
}

// Guesses at the inputs that are unknown, until the translation gets far enough
// to tell.
void EnforceLacksNothing(const Translations::Entry& entry,
                         const file::Node& node, const RankedValues& inputs,
                         ImportContext& context) {
  for (const int rank : {4, 3, 2, 1, 5}) {
    // Later inputs are often lists of extents or axes.
    for (const bool takes_lists : {false, true}) {
      RankedValues guesses = inputs;
      for (int i = 0; i < node.input_size(); ++i) {
        if (guesses[i] || node.input(i).empty()) continue;
        guesses[i] = context.graph.Input(
            takes_lists && i > 0 ? RankedType{DType::kInt64, 1, rank}
                                 : RankedType{DType::kFloat32, rank});
      }
      try {
        ApplyTranslation(entry, node, guesses, context);
        return;
      } catch (const Error& error) {
        if (error.code() == kLack) throw;
      }
    }
  }
}

}  // namespace

const Translations& AllTranslations() {
  static const Translations& table = *[] {
    auto* all = new Translations;
    AddElementwise(*all);
    all->Allow(Translations::kAnyRank, all->types());
    for (const auto add :
         {AddAttention, AddClassical,     AddControlFlow,  AddEinsum,
          AddIndexing,  AddNormalization, AddPad,          AddProducts,
          AddQuantized, AddRandom,        AddRecurrent,    AddReductions,
          AddResize,    AddRunning,       AddScatter,      AddSequences,
          AddShapes,    AddSignal,        AddTransformers, AddVision,
          AddWindows}) {
      add(*all);
    }
    return all;
  }();
  return table;
}

RankedValues TranslateNode(const file::Node& node, const RankedValues& inputs,
                           ImportContext& context) {
  const Translations::Entry* const entry =
      AllTranslations().Find(FullType(node));
  if (!entry) return {};
  // A subgraph reports its own mistakes, so it is translated only once.
  const bool has_graphs =
      std::ranges::any_of(node.attribute(), &file::Attribute::has_g);
  if (std::ranges::count(inputs, nullptr) ==
      std::ranges::count(node.input(), "")) {
    return has_graphs ? ApplyTranslation(*entry, node, inputs, context)
                      : ApplyAtFittingRank(*entry, node, inputs, context);
  }
  if (!has_graphs) EnforceLacksNothing(*entry, node, inputs, context);
  return {};
}

}  // namespace doppio::onnx
