#include "doppio/workspace/serving/function.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/random_state.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/inference_form.h"
#include "doppio/workspace/serving/cache_layout.h"

namespace doppio::serving {
namespace {

void EnforceDistinct(const Names& names, std::string_view what) {
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    DOPPIO_ENFORCE(seen.insert(name).second, "the {} \"{}\" is named twice",
                   what, name);
  }
}

// Fills in a Function that has the names which were asked for.
class Extraction {
 public:
  Extraction(const NetDef& whole, const Device* device, Function& function)
      : f_(function),
        device_(device),
        net_(InferenceForm(whole, f_.weights.registry())),
        graph_(ToGraph(net_, f_.weights.registry())) {
    DOPPIO_ENFORCE(net_.op_size() > 0, "the net has no operators");
  }

  // Returns the net to compile.
  NetDef Run() && {
    EnforceDistinct(f_.inputs, "input");
    CheckCarried();
    const Values results = ChooseOutputs();
    RemoveDeadNodes(graph_, results);
    for (const Node& node : graph_.nodes) Need(node.inputs);
    Need(results);
    ChooseInputs();
    ChooseCarriedBlobs();
    FindCaches();
    WriteOperators();
    // A training net's updates are gone by now, so its weights stay shared.
    const Graph kept = ToGraph(net_, f_.weights.registry());
    for (const std::string& name : f_.read) {
      if (kept.Last(name) != kept.Fed(name)) f_.overwritten.insert(name);
    }
    ExpandComposites(graph_);
    f_.is_random = std::ranges::any_of(graph_.nodes, [](const Node& node) {
      return node.is_random() || node.works_on_blobs();
    });
    return std::move(net_);
  }

 private:
  bool IsInput(const std::string& name) const {
    return graph_.Fed(name) || IsListed(net_.external_input(), name);
  }
  bool IsWritten(const std::string& name) const {
    return graph_.Last(name) != graph_.Fed(name);
  }
  bool Exists(const std::string& name) const {
    return IsInput(name) || IsWritten(name);
  }
  bool IsWeight(const std::string& name) const {
    const Blob* blob = f_.weights.FindBlob(name);
    return blob && (blob->is_parameter() || !blob->is_tensor());
  }

  // Those that are declared, then those that are needed, then the rest.
  Names AllInputs() const {
    Names all;
    std::set<std::string> seen;
    const auto add = [&](const auto& names) {
      for (const std::string& name : names) {
        if (IsInput(name) && seen.insert(name).second) all.push_back(name);
      }
    };
    add(net_.external_input());
    add(needed_);
    add(graph_.names);
    return all;
  }

  void CheckCarried() const {
    for (const Function::Carried& carried : f_.carried) {
      const std::string &input = carried.input, &output = carried.output;
      DOPPIO_ENFORCE(IsInput(input), ErrorCode::kNotFound,
                     "carry: the net has no input \"{}\"{}", input,
                     IsWritten(input) && IsInput(output)
                         ? "; the input comes first, and then its output"
                         : Suggestion(input, AllInputs()));
      DOPPIO_ENFORCE(Exists(output), ErrorCode::kNotFound,
                     "carry: the net has no output \"{}\"{}", output,
                     Suggestion(output, graph_.names));
    }
  }

  // Returns their values, and those of the carried ones.
  Values ChooseOutputs() {
    if (f_.outputs.empty()) {
      f_.outputs = DefaultOutputs(net_);
      for (const Function::Carried& carried : f_.carried)
        std::erase(f_.outputs, carried.output);
    }
    DOPPIO_ENFORCE(!f_.outputs.empty() || !f_.carried.empty(),
                   ErrorCode::kNotFound, "the net has no outputs");
    EnforceDistinct(f_.outputs, "output");
    Values results;
    for (const std::string& name : f_.outputs) {
      DOPPIO_ENFORCE(Exists(name), "the net has no output \"{}\"{}", name,
                     Suggestion(name, graph_.names));
      results.push_back(graph_.Read(name));
    }
    for (const Function::Carried& carried : f_.carried)
      results.push_back(graph_.Read(carried.output));
    return results;
  }

  void Need(const Values& values) {
    for (const Value value : values) {
      if (!value) continue;
      const std::string& name = graph_.names[value.id];
      if (graph_.Fed(name) == value && f_.read.insert(name).second)
        needed_.push_back(name);
    }
  }

  void ChooseInputs() {
    const Names all = AllInputs();
    for (const std::string& name : f_.inputs) {
      DOPPIO_ENFORCE(IsInput(name), ErrorCode::kNotFound,
                     "the net has no input \"{}\"{}", name,
                     Suggestion(name, all));
    }
    const bool are_named = !f_.inputs.empty();
    for (const std::string& name : all) {
      if (IsWeight(name) || IsListed(f_.inputs, name) ||
          std::ranges::count(f_.carried, name, &Function::Carried::input) > 0)
        continue;
      const bool is_needed = f_.read.contains(name);
      DOPPIO_ENFORCE(!is_needed || !are_named,
                     "the outputs need \"{}\", which is neither an input nor a "
                     "parameter",
                     name);
      (is_needed ? f_.inputs : f_.unneeded).push_back(name);
    }
  }

  // A blob that has another use gets a stand-in, joined to it by a Copy. That
  // is a view, so it costs nothing unless the elements are needed twice.
  void ChooseCarriedBlobs() {
    std::set<std::string> taken(f_.outputs.begin(), f_.outputs.end());
    for (Function::Carried& carried : f_.carried) {
      const std::string& input = carried.input;
      carried.is_needed = f_.read.erase(input) > 0;
      carried.state = IsWritten(input) || taken.contains(input)
                          ? "doppio/state/" + input
                          : input;
    }
    for (Function::Carried& carried : f_.carried) {
      const std::string& output = carried.output;
      const bool is_free = IsWritten(output) && !f_.read.contains(output) &&
                           taken.insert(output).second;
      carried.next = is_free ? output : "doppio/next/" + carried.input;
    }
  }

  void FindCaches() {
    const std::vector<int> producers = Producers(graph_);
    for (Function::Carried& carried : f_.carried) {
      const int n = producers[graph_.Last(carried.output).id];
      if (n < 0 || caches_.contains(graph_.nodes[n].origin)) continue;
      carried.cache_rank =
          RankOfCache(graph_, graph_.nodes[n], carried.input, device_);
      if (carried.cache_rank == 0) continue;
      carried.state = "doppio/state/" + carried.input;
      carried.next = "doppio/next/" + carried.input;
      caches_[graph_.nodes[n].origin] = &carried;
    }
  }

  void WriteOperators() {
    net_.clear_op();
    const auto copy = [&](const std::string& from, const std::string& to) {
      if (from != to) *net_.add_op() = MakeOperator("Copy", {from}, {to});
    };
    // Each state comes just before its first reader, to be in the same stage.
    std::map<int, const Function::Carried*> unread;  // By value.
    for (const Function::Carried& carried : f_.carried) {
      if (carried.is_needed) unread[graph_.Fed(carried.input).id] = &carried;
    }
    for (const Node& node : graph_.nodes) {
      for (const Value input : node.inputs) {
        const auto found = unread.extract(input.id);
        if (!found) continue;
        const Function::Carried& carried = *found.mapped();
        if (carried.cache_rank == 0) {
          copy(carried.state, carried.input);
        } else {
          *net_.add_op() =
              AsWritten(carried.state, carried.input, carried.cache_rank);
        }
      }
      const OperatorDef& op = graph_.source->op(node.origin);
      if (const auto found = caches_.find(node.origin);
          found != caches_.end()) {
        const Function::Carried& cache = *found->second;
        AddAppending(op, cache.state, cache.next, cache.cache_rank, net_);
      } else {
        *net_.add_op() = op;
      }
    }
    for (const auto& [id, carried] : unread)
      copy(carried->state, carried->input);
    for (const Function::Carried& carried : f_.carried) {
      if (carried.cache_rank == 0) copy(carried.output, carried.next);
    }
  }

  Function& f_;
  const Device* device_;
  NetDef net_;
  Graph graph_;
  Names needed_;  // In the order in which they are read.
  std::map<int, const Function::Carried*> caches_;  // By their Concats.
};

}  // namespace

Function::Function(const Workspace& weights, const NetDef& net,
                   const PredictorOptions& options,
                   const std::map<std::string, std::string>& carry)
    : weights(weights), inputs(options.inputs), outputs(options.outputs) {
  for (const auto& [input, output] : carry) carried.push_back({input, output});
  const NetDef part = Extraction(net, options.device, *this).Run();
  Names kept = outputs;
  for (const Carried& one : carried) kept.push_back(one.next);
  compiled = std::make_shared<executor::CompiledNet>(
      weights, part,
      NetOptions{std::move(kept), options.device, options.threads});
  if (net.op_size() > 1000) TrimHeap();
  if (!weights.Has(kRandomStateBlob)) return;
  const auto numbers = weights.Fetch(kRandomStateBlob).ToVector<int64_t>();
  DOPPIO_ENFORCE(numbers.size() == 2, "{} must be int64 [2]", kRandomStateBlob);
  first_random_state = {numbers[0], numbers[1]};
}

}  // namespace doppio::serving
