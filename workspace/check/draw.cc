#include "doppio/workspace/check/draw.h"

#include <algorithm>
#include <set>

#include "doppio/core/error.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/check/backward_subject.h"
#include "doppio/workspace/graph/graph.h"

namespace doppio::check {
namespace {

enum class Style { kTiny, kAny, kEdge };

int64_t PickSize(Style style, int64_t low, int64_t high, Random random) {
  if (low == 0 && high > 1) low = 1;  // Empty inputs get their own turn.
  if (style == Style::kTiny) high = std::min(high, low + 2);
  if (style == Style::kEdge) {
    std::vector<int64_t> edges = {high};
    for (int64_t block = 4; block <= high; block *= 2) {
      for (const int64_t size : {block - 1, block, block + 1}) {
        if (size >= low && size <= high) edges.push_back(size);
      }
    }
    if (edges.size() > 1) return edges[random.Below(0, edges.size())];
  }
  return low + static_cast<int64_t>(random.Below(0, high - low + 1));
}

// The examples at the sizes in `picks`. Those that it lacks are drawn, and
// added.
std::deque<Example> ExamplesAt(const OperatorKind& kind,
                               std::vector<Pick>& picks, Style style,
                               Random random) {
  size_t next = 0;
  Samples samples([&](int64_t low, int64_t high) {
    DOPPIO_ENFORCE(low <= high, "no size is in [{}, {}]", low, high);
    if (next == picks.size()) {
      picks.push_back({low, PickSize(style, low, high, random.Fork(next))});
    }
    Pick& pick = picks[next++];
    pick = {low, std::clamp(pick.value, low, high)};
    return pick.value;
  });
  kind.examples(kind.prototype.get(), samples);
  return samples.examples();
}

bool HasEmptyInput(const Example& example) {
  return example.inputs.empty() ||
         std::ranges::any_of(example.inputs, [](const Sample& sample) {
           return sample.shape.size() == 0;
         });
}

bool CanTie(const Example& example, DType type) {
  return example.refusal.empty() && example.expected.empty() &&
         std::ranges::any_of(example.inputs, [&](const Sample& sample) {
           return IsFloat(sample.dtype.value_or(type)) &&
                  (sample.kind == Sample::Kind::kNormal ||
                   sample.kind == Sample::Kind::kUniform);
         });
}

// Equal for two recipes that would make the same trial.
std::string Fingerprint(const Example& example, const Recipe& recipe) {
  std::string text =
      fmt::format("{} {} {}", recipe.example, example.name, recipe.tied);
  for (const Sample& sample : example.inputs) {
    const bool index = sample.kind == Sample::Kind::kIntegers;
    text += fmt::format(
        " {} {}", sample.shape,
        sample.dtype.value_or(index ? recipe.index_type : recipe.type));
  }
  for (const Argument& argument : example.args) text += argument.ToString();
  return text;
}

Tensors DrawInputs(const Example& example, const Recipe& recipe,
                   Random random) {
  std::optional<Random> levels;
  if (recipe.tied) levels = random.Fork(~1U);
  Tensors inputs;
  for (const Sample& sample : example.inputs) {
    if (sample.kind == Sample::Kind::kAbsent) continue;
    inputs.push_back(DrawTensor(sample, recipe.type, recipe.index_type,
                                random.Fork(inputs.size()), levels));
  }
  return inputs;
}

OperatorDef DefOf(const Schema& schema, const Example& example) {
  std::vector<std::string> inputs;
  for (const Sample& sample : example.inputs) {
    inputs.emplace_back(sample.kind == Sample::Kind::kAbsent ? "" : "x");
  }
  std::vector<std::string> outputs(example.num_outputs.value_or(0), "y");
  if (!example.num_outputs) {
    for (const Port& port : schema.outputs) {
      outputs.emplace_back(port.Is(kSwitch) ? "" : "y");
    }
    while (!outputs.empty() && outputs.back().empty()) outputs.pop_back();
  }
  return MakeOperator(schema.name, inputs, outputs, example.args);
}

// Inputs for the same operator and arguments: of other shapes if the example
// has such, and else just other values.
Tensors OtherInputs(const OperatorKind& kind, const Example& example,
                    const Recipe& recipe, Random random) {
  std::vector<Pick> picks;
  const auto others = ExamplesAt(kind, picks, Style::kTiny, random);
  const auto absent = [](const Sample& sample) {
    return sample.kind == Sample::Kind::kAbsent;
  };
  const auto other = std::ranges::find_if(others, [&](const Example& other) {
    return other.name == example.name && other.args == example.args &&
           other.num_outputs == example.num_outputs && other.refusal.empty() &&
           std::ranges::equal(other.inputs, example.inputs, {}, absent, absent);
  });
  return DrawInputs(other == others.end() ? example : *other, recipe, random);
}

std::vector<Trial> OwnTrials(const Registry& registry, const OperatorKind& kind,
                             const Recipe& recipe) {
  std::vector<Pick> picks = recipe.picks;
  Random random = Random(recipe.seed).Fork(recipe.example);
  const auto examples = ExamplesAt(kind, picks, Style::kTiny, random);
  if (recipe.example >= examples.size()) return {};
  const Example& example = examples[recipe.example];
  for (const Pick& pick : picks) random = random.Fork(pick.value);
  Trial trial = TrialOf(registry, DefOf(kind.schema, example),
                        DrawInputs(example, recipe, random));
  trial.seed = recipe.seed;
  trial.type = recipe.type;
  trial.has_wide_twin = recipe.has_wide_twin;
  trial.tied = recipe.tied;
  trial.example = example.name;
  trial.refusal = example.refusal;
  for (const Sample& sample : example.expected) {
    // In the widest type, since an output's may not be the one under test.
    const bool pairs = std::ssize(sample.values) > sample.shape.size();
    trial.on_paper.push_back(
        DrawTensor(sample.As(pairs ? DType::kComplex128 : DType::kFloat64),
                   recipe.type, recipe.index_type, random));
  }
  for (size_t i = 0; i < example.inputs.size(); ++i) {
    const Sample& sample = example.inputs[i];
    if (sample.kind == Sample::Kind::kNormal && !sample.edit) {
      trial.unrestricted.push_back(trial.input_at[i]);
    }
  }
  if (trial.tied) {
    try {
      Run(trial.subject);
    } catch (const Error&) {
      return {};  // Ties can leave the domain, as by making a matrix singular.
    }
  } else if (trial.refusal.empty()) {
    trial.other_inputs = OtherInputs(kind, example, recipe, random.Fork(~0U));
  }
  return {std::move(trial)};
}

// The calls of `kind` in the backward pass of `forward`, with what they get.
void Capture(const OperatorKind& kind, const Trial& forward,
             std::vector<Trial>& trials) {
  if (!forward.refusal.empty()) return;
  const Registry& registry = *forward.subject.registry;
  const Tensors outputs = Run(forward.subject);
  Derivative derivative = DerivativeOf(forward.subject, outputs);
  std::string note;
  std::optional<Subject> backward = TryBackward(
      forward.subject, outputs, derivative, Random(forward.seed), note);
  if (!backward) return;
  Graph graph = ToGraph(*backward->net, registry);
  ExpandNodes(graph, [&](const Node& node) {
    return node.kind->is_composite() && node.type() != kind.schema.name;
  });
  const NetDef whole = ToNetDef(graph);
  for (int i = 0; i < whole.op_size(); ++i) {
    const OperatorDef& op = whole.op(i);
    if (op.type() != kind.schema.name) continue;
    // Later operators may write the same names.
    auto before = std::make_shared<NetDef>(whole);
    before->mutable_op()->DeleteSubrange(i, whole.op_size() - i);
    backward->net = std::move(before);
    backward->output_names.assign(op.input().begin(), op.input().end());
    std::erase(backward->output_names, "");
    Trial& trial = trials.emplace_back(TrialOf(registry, op, Run(*backward)));
    trial.seed = forward.seed;
    trial.type = forward.type;
    trial.tied = forward.tied;
    trial.example = forward.example;
  }
}

}  // namespace

const OperatorKind& SourceOfExamples(const Registry& registry,
                                     const OperatorKind& kind) {
  const OperatorKind* source = &kind;
  std::set<const OperatorKind*> seen;
  while (!source->examples && !source->schema.gradient_of.empty()) {
    DOPPIO_ENFORCE(seen.insert(source).second, "{} is its own gradient",
                   source->schema.name);
    source = &registry.Get(source->schema.gradient_of);
  }
  return *source;
}

std::vector<Recipe> RecipesFor(const OperatorKind& kind, int64_t seed,
                               const CheckOptions& options) {
  std::vector<Recipe> recipes;
  if (!kind.examples) return recipes;
  const auto allows = [](const std::vector<DType>& types, DType type) {
    return types.empty() || std::ranges::count(types, type) > 0;
  };
  std::set<std::string> seen;
  const auto add = [&](std::vector<Pick> picks, Style style,
                       std::initializer_list<DType> index_types,
                       bool tied = false) {
    const bool emptied = !picks.empty();
    const auto examples = ExamplesAt(
        kind, picks, style, Random(seed).Fork(static_cast<uint64_t>(style)));
    for (size_t i = 0; i < examples.size(); ++i) {
      if (emptied && !HasEmptyInput(examples[i])) continue;
      const auto tried = [&](DType type) {
        return allows(kind.types, type) && allows(options.types, type) &&
               allows(examples[i].types, type);
      };
      const bool typed =
          std::ranges::any_of(examples[i].inputs, [](const Sample& sample) {
            return !sample.dtype && sample.kind != Sample::Kind::kAbsent &&
                   sample.kind != Sample::Kind::kIntegers;
          });
      for (const DType type : kind.types) {
        if (!tried(type) || (tied && !CanTie(examples[i], type))) continue;
        const bool twin =
            typed && IsSinglePrecision(type) && tried(InDoublePrecision(type));
        for (const DType index_type : index_types) {
          const Recipe recipe = {seed, picks, i, type, index_type, twin, tied};
          if (seen.insert(Fingerprint(examples[i], recipe)).second) {
            recipes.push_back(recipe);
          }
        }
      }
    }
    return picks;
  };
  const auto tiny = add({}, Style::kTiny, {DType::kInt32, DType::kInt64});
  add({}, Style::kAny, {DType::kInt32});
  add({}, Style::kEdge, {DType::kInt64});
  for (size_t i = 0; i < tiny.size(); ++i) {
    if (tiny[i].low != 0) continue;
    std::vector<Pick> picks = tiny;
    picks[i].value = 0;
    add(picks, Style::kTiny, {DType::kInt32});
  }
  add({}, Style::kAny, {DType::kInt32}, true);
  return recipes;
}

std::vector<Trial> TrialsFor(const Registry& registry, const OperatorKind& kind,
                             const Recipe& recipe) {
  if (kind.examples) return OwnTrials(registry, kind, recipe);
  const OperatorKind& forward = registry.Get(kind.schema.gradient_of);
  std::vector<Trial> trials;
  for (const Trial& trial : TrialsFor(registry, forward, recipe)) {
    InContext(forward.schema.name + ", " + trial.ToString(),
              [&] { Capture(kind, trial, trials); });
  }
  return trials;
}

}  // namespace doppio::check
