#include "doppio/workspace/executor/stage.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/graph/analysis.h"

namespace doppio::executor {
namespace {

// By node.
std::vector<int> StageNumbers(const Graph& graph,
                              const std::vector<bool>& is_steady) {
  std::vector<int> numbers, written_in(graph.num_values(), -1);
  std::vector<bool> is_static(graph.num_values());
  int stage = -1;
  bool open = false;
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value input = node.inputs[i];
      if (input && node.InputIs(i, kValue) && written_in[input.id] == stage &&
          !is_static[input.id]) {
        open = false;
      }
    }
    if (!open || node.works_on_blobs()) ++stage;
    open = !node.works_on_blobs();
    numbers.push_back(stage);
    bool all_static = node.is_pure();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value input = node.inputs[i];
      all_static &= !node.Reads(i) || is_steady[input.id] ||
                    (written_in[input.id] == stage && is_static[input.id]);
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const Value output = node.outputs[i];
      if (!output) continue;
      written_in[output.id] = stage;
      is_static[output.id] =
          all_static || (open && node.schema().output(i).Is(kShapeOnly));
    }
  }
  return numbers;
}

// How a value that a stage writes reaches those that need it later.
struct Passage {
  bool is_stored() const {
    return is_result || is_written_whole || last_reader >= 0;
  }

  bool is_result = false;
  bool is_written_whole = false;  // By an operator on blobs.
  int last_reader = -1;           // The last other stage that reads it.
  // Whether it must be in the workspace, and not in a blob of the net's own.
  bool by_name = false;
  // Whether its tensor can serve others once it has been read.
  bool is_temporary = false;
  int own_blob = Stage::kByName;
};

// By value.
std::vector<Passage> Passages(const Graph& graph,
                              const std::vector<int>& stages,
                              const std::vector<int>& producers,
                              const Values& results) {
  std::vector<Passage> passages(graph.num_values());
  for (const Value result : results)
    passages[result.id] = {.is_result = true, .by_name = true};
  int last_call = -1;  // The last node so far that works on blobs.
  for (int n = 0; n < std::ssize(stages); ++n) {
    if (graph.nodes[n].works_on_blobs()) {
      last_call = n;
      for (const Value output : graph.nodes[n].outputs) {
        if (!output) continue;
        passages[output.id].is_written_whole = true;
        passages[output.id].by_name = !graph.names[output.id].empty();
      }
    }
    for (const Value input : graph.nodes[n].inputs) {
      const int producer = input ? producers[input.id] : -1;
      if (producer < 0 || stages[producer] == stages[n]) continue;
      passages[input.id].last_reader = stages[n];
      // Those find blobs by name, and may write some that they do not name, as
      // a Load does.
      passages[input.id].by_name |=
          last_call >= producer && !graph.names[input.id].empty();
    }
  }
  // The versions of one name already take turns with its blob.
  std::unordered_map<std::string_view, int> versions;
  for (int id = 0; id < graph.num_values(); ++id) {
    if (passages[id].by_name && !passages[id].is_result)
      versions[graph.names[id]] = 0;
  }
  for (const std::string& name : graph.names) {
    if (const auto found = versions.find(name); found != versions.end())
      ++found->second;
  }
  int num_own_blobs = 0;
  for (int id = 0; id < graph.num_values(); ++id) {
    Passage& passage = passages[id];
    passage.is_temporary = !passage.is_result && !passage.is_written_whole &&
                           (!passage.by_name || versions[graph.names[id]] == 1);
    if (passage.is_stored() && !passage.by_name)
      passage.own_blob = num_own_blobs++;
  }
  return passages;
}

void FindReplacedInputs(Stage& stage) {
  std::unordered_map<std::string_view, int> by_name;
  for (int i = 0; i < std::ssize(stage.inputs); ++i) {
    const Stage::Input& input = stage.inputs[i];
    if (input.own_blob == Stage::kByName)
      by_name[stage.graph.names[input.value.id]] = i;
  }
  for (Stage::Output& output : stage.outputs) {
    const auto found = by_name.find(stage.graph.names[output.value.id]);
    if (found != by_name.end()) output.replaces = found->second;
  }
}

void FindInputsThatDecideShapes(Stage& stage) {
  const std::vector<bool> needed = NeededByShapeRules(stage.graph);
  for (Stage::Input& input : stage.inputs)
    input.decides_shapes = needed[input.value.id];
}

}  // namespace

Values Stage::results() const {
  Values values;
  for (const Output& output : outputs) values.push_back(output.value);
  return values;
}

void Stage::DropUnusedValues() {
  std::vector<std::string> old_names = std::exchange(graph.names, {});
  Values renumbered(old_names.size());
  const auto renumber = [&](Value& value) {
    if (!value) return;
    Value& known = renumbered[value.id];
    if (!known) known = graph.NewValue(std::move(old_names[value.id]));
    value = known;
  };
  for (Input& input : inputs) renumber(input.value);
  for (Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, renumber);
    std::ranges::for_each(node.outputs, renumber);
  }
  for (Output& output : outputs) renumber(output.value);
}

std::vector<Stage> CutIntoStages(Graph& graph, const Values& results,
                                 const Values& steady) {
  std::vector<bool> is_steady(graph.num_values());
  for (const Value input : steady) is_steady[input.id] = true;
  const std::vector<int> numbers = StageNumbers(graph, is_steady),
                         producers = Producers(graph);
  const std::vector<Passage> passages =
      Passages(graph, numbers, producers, results);
  std::vector<Stage> stages(numbers.empty() ? 0 : numbers.back() + 1,
                            Stage{Graph(*graph.registry, graph.source)});
  if (stages.size() == 1) stages[0].graph.names.reserve(graph.names.size());
  std::unordered_set<std::string_view> plain;
  for (const WeightDef& weight : graph.source->weight()) {
    if (weight.is_plain()) plain.insert(weight.name());
  }
  // By value: the last stage that has met it, and its number there.
  std::vector<std::pair<int, Value>> local(graph.num_values(), {-1, {}});
  for (size_t n = 0; n < numbers.size(); ++n) {
    const int number = numbers[n];
    Stage& stage = stages[number];
    Node& node = graph.nodes[n];
    for (Value& input : node.inputs) {
      if (!input) continue;
      auto& [met_in, here] = local[input.id];
      if (std::exchange(met_in, number) != number) {
        const std::string& name = graph.names[input.id];
        here = stage.graph.NewValue(name);
        stage.inputs.push_back({here, passages[input.id].own_blob,
                                producers[input.id] < 0 &&
                                    graph.Last(name) == input &&
                                    !plain.contains(name),
                                false, is_steady[input.id]});
      }
      input = here;
    }
    for (Value& output : node.outputs) {
      if (!output) continue;
      const Passage& passage = passages[output.id];
      const Value here =
          stage.graph.NewValue(passage.by_name ? graph.names[output.id] : "");
      local[output.id] = {number, here};
      output = here;
      if (!passage.is_stored()) continue;
      if (passage.is_temporary) {
        stages[passage.last_reader].last_reads.push_back(
            {number, static_cast<int>(stage.outputs.size())});
      }
      const bool is_state =
          passage.by_name && graph.Fed(stage.graph.names[here.id]);
      stage.outputs.push_back(
          {here, passage.own_blob, is_state, -1, passage.is_temporary});
    }
  }
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  if (stages.size() == 1) {
    stages[0].graph.nodes = std::move(nodes);
  } else {
    for (size_t n = 0; n < nodes.size(); ++n)
      stages[numbers[n]].graph.nodes.push_back(std::move(nodes[n]));
  }
  for (Stage& stage : stages) {
    FindReplacedInputs(stage);
    FindInputsThatDecideShapes(stage);
  }
  return stages;
}

}  // namespace doppio::executor
