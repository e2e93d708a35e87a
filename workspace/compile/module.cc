// Decides what is an input, state or a constant, and lowers each function.

#include "doppio/workspace/compile/module.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/random_state.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/compile/lowering.h"
#include "doppio/workspace/compile/passes.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/inspect/input_types.h"
#include "doppio/workspace/train/loss.h"
#include "doppio/workspace/train/step_writer.h"
#include "doppio/workspace/train/trainer.h"

namespace doppio::codegen {
namespace {

using Names = std::vector<std::string>;

// A net, cut down to what a function gives and what it keeps.
struct Source {
  Graph graph;
  Names outputs;
  // From each blob of the state that it changes to the next value.
  std::map<std::string, Value> updates = {};
  Values results = {};
  std::vector<bool> needed = {};  // By value.

  bool Needs(const std::string& name) const {
    return graph.Fed(name) && needed[graph.Fed(name).id];
  }
};

bool DrawsMasks(const Node& node) {
  return node.type() == "Dropout" && !node.Int("is_test");
}

class ModuleBuilder {
 public:
  ModuleBuilder(const Workspace& workspace, const CompileOptions& options,
                Module& module)
      : workspace_(&workspace),
        options_(options),
        module_(module),
        p_(module.program) {}

  void Build(const NetDef& net, const NetDef& model) {
    module_.entry_points = {{"reset"}, {"run"}};
    AddInputs(net);
    std::optional<NetWithLoss> with_loss;
    if (options_.training)
      with_loss = AddLoss(workspace_, model, options_.training->loss);
    CheckInputs(with_loss ? with_loss->net : net);
    Names outputs =
        options_.outputs.empty() ? DefaultOutputs(net) : options_.outputs;
    for (const auto& [input, output] : options_.carry)
      std::erase(outputs, output);
    std::vector<Source> sources;
    sources.push_back(SourceOf(net, outputs));
    DOPPIO_ENFORCE(!sources[0].results.empty(),
                   "the net has no outputs to compile");
    if (with_loss) {
      module_.entry_points.push_back({"train"});
      sources.push_back(SourceOf(StepOf(*with_loss), {with_loss->loss}));
      AddState(train::kRateBlob,
               "The rate of the next step, which the caller may change.");
    }
    for (size_t i = 0; i < sources.size(); ++i) {
      EntryPoint& function = module_.entry_points[i + 1];
      for (const int input : inputs_) {
        // One that was asked for stays, unless it is for the other function.
        const std::string& name = p_.buffer(input).name;
        if (sources[i].Needs(name) ||
            (std::ranges::count(options_.inputs, name, &CompiledPort::name) >
                 0 &&
             !sources[sources.size() - 1 - i].Needs(name)))
          function.inputs.push_back(input);
      }
      Lower(sources[i], function);
      mistakes_.ThrowIfAny();
    }
    WriteReset(module_.entry_points[0]);
  }

 private:
  void AddInputs(const NetDef& net) {
    std::vector<CompiledPort> ports = options_.inputs;
    const NamedTypes declared = inspect::DeclaredInputs(net);
    for (const std::string& name : net.external_input()) {
      if (declared.contains(name) && !workspace_.Has(name) &&
          std::ranges::count(ports, name, &CompiledPort::name) == 0)
        ports.push_back({name, declared.at(name)});
    }
    for (const auto& [name, type] : ports) {
      DOPPIO_ENFORCE(std::ranges::count(ports, name, &CompiledPort::name) == 1,
                     "\"{}\" is given two shapes", name);
      if (!options_.carry.contains(name)) {
        inputs_.push_back(buffers_[name] =
                              AddBuffer(Buffer::kInput, name, type));
      } else if (workspace_.Has(name)) {
        DOPPIO_ENFORCE(workspace_.GetBlob(name).type() == type,
                       "the state \"{}\" is {}, but its first value is {}",
                       name, type.ToString(),
                       workspace_.GetBlob(name).type().ToString());
        continue;
      }
      // A trainer asks for the shapes of a batch.
      workspace_.Feed(name, Tensor::Zeros(type.dtype, type.shape));
    }
  }

  void CheckInputs(const NetDef& net) {
    Names read = BlobsRead(net);
    read.insert(read.end(), net.external_input().begin(),
                net.external_input().end());
    const auto enforce_read = [&](const std::string& name) {
      DOPPIO_ENFORCE(IsListed(read, name), ErrorCode::kNotFound,
                     "the net has no input \"{}\"{}", name,
                     Suggestion(name, read));
    };
    for (const CompiledPort& input : options_.inputs) enforce_read(input.name);
    for (const auto& [input, output] : options_.carry) {
      enforce_read(input);
      if (!workspace_.Has(input)) inspect::EnforceNoneMissing({input}, net);
      AddState(input, fmt::format("Each call leaves its \"{}\" here.", output));
    }
  }

  int AddBuffer(Buffer::Kind kind, const std::string& name,
                const TensorType& type) {
    return InContext(fmt::format("\"{}\"", name),
                     [&] { return p_.AddBuffer({kind, name, type}); });
  }

  void AddState(const std::string& name, const std::string& purpose) {
    if (buffers_.contains(name)) return;
    buffers_[name] =
        AddBuffer(Buffer::kState, name, workspace_.GetBlob(name).type());
    module_.state[buffers_[name]] = purpose;
  }

  bool IsInput(const std::string& name) const {
    return buffers_.contains(name) &&
           p_.buffer(buffers_.at(name)).kind == Buffer::kInput;
  }

  NetDef StepOf(const NetWithLoss& model) {
    TrainingOptions options = *options_.training;
    DOPPIO_ENFORCE(options.optimizer != Optimizer::kKfac &&
                       options.optimizer != Optimizer::kLbfgs,
                   "a compiled step is one of SGD, Adam or Adagrad");
    DOPPIO_ENFORCE(options.micro_batch == 0 && options.memory == 0 &&
                       options.sharded.empty(),
                   "a compiled step takes its batch whole");
    options.loss = model.loss;
    options.net = {.device = &CpuDevice(), .threads = 1};
    for (const auto& [input, output] : options_.carry) {
      options.net.outputs.push_back(output);
      // A first value may have come as a parameter, but is not trained.
      if (workspace_.GetBlob(input).is_parameter())
        options.frozen.push_back(input);
    }
    return Trainer(workspace_, model.net, options).parts().back().def;
  }

  Source SourceOf(const NetDef& net, const Names& outputs) {
    Source source = {ToGraph(net, workspace_.registry())};
    Graph& graph = source.graph;
    const auto value_of = [&](const std::string& name) {
      DOPPIO_ENFORCE(graph.Last(name) || workspace_.Has(name),
                     ErrorCode::kNotFound, "the net has no output \"{}\"{}",
                     name, Suggestion(name, graph.names));
      return source.results.emplace_back(graph.Read(name));
    };
    for (const std::string& name : outputs) {
      if (IsListed(source.outputs, name)) continue;
      source.outputs.push_back(name);
      value_of(name);
    }
    for (const auto& [input, output] : options_.carry)
      source.updates[input] = value_of(output);
    for (int id = 0; id < graph.num_values(); ++id) {
      const std::string name = graph.names[id];
      // What the net reads and then writes lasts, unless each call brings it.
      if (!workspace_.Has(name) || IsInput(name) || graph.Fed(name).id != id ||
          graph.Last(name).id == id || options_.carry.contains(name))
        continue;
      AddState(name, "");
      source.updates[name] = value_of(name);
    }
    Lowering::Simplify(graph, source.results, /*is_net=*/true);
    if (std::ranges::any_of(graph.nodes, DrawsMasks)) {
      if (!workspace_.Has(kRandomStateBlob)) workspace_.Seed(0);
      AddState(std::string(kRandomStateBlob),
               "The seed, and the count of calls that drew from it.");
    }
    source.needed = LiveValues(graph, source.results, Edges::kAll);
    return source;
  }

  void BindFedValues(const Source& source, const Emitter& e,
                     Lowering& lowering) {
    Names missing;
    for (int id = 0; id < std::ssize(source.needed); ++id) {
      const std::string& name = source.graph.names[id];
      if (!source.needed[id] || source.graph.Fed(name).id != id) continue;
      if (buffers_.contains(name)) {
        lowering.Bind({id}, e.Whole(buffers_[name]));
      } else if (!workspace_.Has(name)) {
        missing.push_back(name);
      } else {
        Tensor weight = workspace_.Fetch(name);
        if (IsFloat(weight.dtype()))
          weight = weight.Cast(Widened(weight.dtype()));
        lowering.Bind({id}, InContext(fmt::format("\"{}\"", name), [&] {
                        return e.Constant(name, std::move(weight));
                      }));
        if (!workspace_.GetBlob(name).is_parameter() &&
            !IsListed(module_.fixed_inputs, name))
          module_.fixed_inputs.push_back(name);
      }
    }
    inspect::EnforceNoneMissing(missing, *source.graph.source);
  }

  void Lower(const Source& source, EntryPoint& function) {
    const Emitter e(p_, function.body);
    Lowering lowering(source.graph, e, {mistakes_, mistakes_});
    BindFedValues(source, e, lowering);
    std::vector<Operand> values, targets;
    if (std::ranges::any_of(source.graph.nodes, DrawsMasks)) {
      const Operand random_state =
          e.Whole(buffers_[std::string(kRandomStateBlob)]);
      lowering.BindRandomState(random_state);
      targets.push_back(random_state.Part({1}));
      values.push_back(
          e.Compute("", {}, {},
                    p_.Formula("runs -> runs + 1", {e.Read(targets[0], {})})));
    }
    lowering.Run(source.results);
    if (!mistakes_.empty()) return;
    const auto result = [&](const std::string& name, Value value) {
      const Operand operand = lowering.OperandOf(value);
      DOPPIO_ENFORCE(operand, "the shape of \"{}\" depends on data", name);
      return values.emplace_back(operand);
    };
    // The state comes first, since the next call waits for it.
    for (const auto& [name, value] : source.updates) {
      const Operand state = targets.emplace_back(e.Whole(buffers_[name])),
                    next = result(name, value);
      DOPPIO_ENFORCE(next.type == state.type,
                     "the state \"{}\" is {}, but its next value is {}", name,
                     state.type.ToString(), next.type.ToString());
    }
    for (size_t i = 0; i < source.outputs.size(); ++i) {
      const std::string& name = source.outputs[i];
      const TensorType type = result(name, source.results[i]).type;
      // Both functions may give the loss, and then call it the same.
      const auto& known = module_.run().outputs;
      const auto same = std::ranges::find_if(known, [&](int output) {
        return p_.buffer(output).name == name && p_.buffer(output).type == type;
      });
      const int buffer =
          same != known.end() ? *same : AddBuffer(Buffer::kOutput, name, type);
      function.outputs.push_back(buffer);
      targets.push_back(e.Whole(buffer));
    }
    e.CopyAtOnce(values, targets);
  }

  void WriteReset(EntryPoint& function) {
    const Emitter e(p_, function.body);
    for (const auto& [buffer, purpose] : module_.state) {
      const std::string name = p_.buffer(buffer).name;
      e.Copy(e.Constant(name, workspace_.Fetch(name)), e.Whole(buffer));
    }
  }

  Workspace workspace_;  // A child, so that the caller's stays as it is.
  const CompileOptions& options_;
  Module& module_;
  Program& p_;
  std::vector<int> inputs_;
  std::map<std::string, int> buffers_;  // The inputs and the state.
  Mistakes mistakes_;
};

}  // namespace

void BuildModule(const Workspace& workspace, const NetDef& net,
                 const NetDef& model, const CompileOptions& options,
                 Module& module) {
  ModuleBuilder(workspace, options, module).Build(net, model);
  for (EntryPoint& function : module.entry_points) {
    FuseNests(module.program, function.body);
    HoistChecks(function.body);
    ScatterInPlace(module.program, function.body);
    ForwardCopies(module.program, function.body);
    ScheduleNests(module.program, function.body);
  }
}

}  // namespace doppio::codegen
