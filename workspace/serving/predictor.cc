#include "doppio/workspace/predictor.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <set>
#include <thread>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/random_state.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/executor/session.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/inference_form.h"

namespace doppio {
namespace {

using Names = std::vector<std::string>;

bool Contains(const Names& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

void EnforceDistinct(const Names& names, std::string_view what) {
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    DOPPIO_ENFORCE(seen.insert(name).second, "the {} \"{}\" is named twice",
                   what, name);
  }
}

// The part of a net that the outputs need, and what a run must do around it.
struct Function {
  Function(const Workspace& weights, const NetDef& whole,
           const PredictorOptions& options);

  NetDef net;
  Names inputs, outputs;
  // The blobs that it reads and later writes, so that each run needs a copy.
  std::set<std::string> overwritten;
  std::set<std::string> read;
  bool is_random = false;

 private:
  void ChooseInputs(const Workspace& weights, const Graph& graph,
                    const Names& needed);
};

Function::Function(const Workspace& weights, const NetDef& whole,
                   const PredictorOptions& options)
    : net(InferenceForm(whole, weights.registry())),
      inputs(options.inputs),
      outputs(options.outputs) {
  DOPPIO_ENFORCE(net.op_size() > 0, "the net has no operators");
  Graph graph = ToGraph(net, weights.registry());
  if (outputs.empty()) outputs = DefaultOutputs(net);
  DOPPIO_ENFORCE(!outputs.empty(), ErrorCode::kNotFound,
                 "the net has no outputs");
  EnforceDistinct(inputs, "input");
  EnforceDistinct(outputs, "output");
  Values results;
  for (const std::string& name : outputs) {
    DOPPIO_ENFORCE(
        graph.Last(name) || std::ranges::count(net.external_input(), name) > 0,
        "the net has no output \"{}\"{}", name, Suggestion(name, graph.names));
    results.push_back(graph.Read(name));
  }
  RemoveDeadNodes(graph, results);

  Names needed;
  const auto need = [&](const Values& values) {
    for (const Value value : values) {
      if (!value) continue;
      const std::string& name = graph.names[value.id];
      if (graph.Fed(name) == value && read.insert(name).second)
        needed.push_back(name);
    }
  };
  net.clear_op();
  for (const Node& node : graph.nodes) {
    need(node.inputs);
    *net.add_op() = graph.source->op(node.origin);
  }
  need(results);
  ChooseInputs(weights, graph, needed);
  // A training net's updates are gone by now, so its weights stay shared.
  const Graph kept = ToGraph(net, weights.registry());
  for (const std::string& name : needed) {
    if (kept.Last(name) != kept.Fed(name)) overwritten.insert(name);
  }
  ExpandComposites(graph);
  is_random = std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.is_random() || node.works_on_blobs();
  });
}

void Function::ChooseInputs(const Workspace& weights, const Graph& graph,
                            const Names& needed) {
  Names known(net.external_input().begin(), net.external_input().end());
  known.insert(known.end(), needed.begin(), needed.end());
  for (const std::string& name : inputs) {
    DOPPIO_ENFORCE(graph.Fed(name) || Contains(known, name),
                   ErrorCode::kNotFound, "the net has no input \"{}\"{}", name,
                   Suggestion(name, known));
  }
  const bool are_named = !inputs.empty();
  for (const std::string& name : known) {
    const Blob* blob = weights.FindBlob(name);
    const bool is_weight = blob && (blob->is_parameter() || !blob->is_tensor());
    if (!read.contains(name) || is_weight || Contains(inputs, name)) continue;
    DOPPIO_ENFORCE(!are_named,
                   "the outputs need \"{}\", which is neither an input nor a "
                   "parameter",
                   name);
    inputs.push_back(name);
  }
}

Tensor View(const Tensor& tensor) {
  return Tensor::Borrow(tensor.dtype(), tensor.shape(),
                        const_cast<void*>(tensor.raw()), tensor.memory());
}

// What one thread at a time runs in.
struct alignas(Memory::kAlignment) Runner {
  struct Port {
    // Has the net write to `target` if it can, and never to an earlier one. The
    // last run shows which memory it computes in.
    void WriteTo(const Tensor* target) {
      const bool borrowed = std::exchange(
          borrows, in_place && target && blob->is_tensor() &&
                       &target->memory() == &blob->tensor().memory());
      if (borrows) {
        blob->mutable_tensor() = View(*target);
      } else if (borrowed) {
        blob->Clear();
      }
    }

    Blob* blob;
    bool in_place;  // Whether the net may use the caller's memory for it.
    bool borrows = false;
  };

  Runner(const Workspace& weights, const Function& function,
         std::shared_ptr<const executor::CompiledNet> compiled)
      : workspace(&weights), session(std::move(compiled), workspace) {
    for (const std::string& name : function.inputs) {
      inputs.push_back(
          {&workspace.MutableBlob(name), !function.overwritten.contains(name)});
    }
    for (const std::string& name : function.outputs) {
      outputs.push_back(
          {&workspace.MutableBlob(name), !function.read.contains(name)});
    }
    for (const std::string& name : function.overwritten) {
      if (!Contains(function.inputs, name))
        state.emplace_back(&workspace.MutableBlob(name),
                           &weights.GetBlob(name));
    }
    if (function.is_random) random = &workspace.MutableBlob(kRandomStateBlob);
  }

  std::atomic<bool> busy = false;
  std::atomic<std::thread::id> last_user;
  Runner* next = nullptr;

  Workspace workspace;
  executor::Session session;
  std::vector<Port> inputs, outputs;
  std::vector<std::pair<Blob*, const Blob*>> state;  // Its own, and the source.
  Blob* random = nullptr;
};

struct Release {
  void operator()(Runner* runner) const {
    runner->busy.store(false, std::memory_order_release);
  }
};
using BusyRunner = std::unique_ptr<Runner, Release>;

void EnforceUsable(std::span<const Tensor> tensors, const Names& names,
                   std::string_view what) {
  DOPPIO_ENFORCE(tensors.size() == names.size(), "the {}s are [{}], got {}",
                 what, Join(names), tensors.size());
  for (size_t i = 0; i < names.size(); ++i) {
    const Tensor& tensor = tensors[i];
    const auto address = reinterpret_cast<uintptr_t>(tensor.raw());
    const size_t alignment =
        VisitDType(tensor.dtype(), [](auto x) { return alignof(decltype(x)); });
    DOPPIO_ENFORCE(address || tensor.size() == 0,
                   "the {} \"{}\" is {}, but its address is null", what,
                   names[i], tensor.type().ToString());
    DOPPIO_ENFORCE((address & (alignment - 1)) == 0,
                   "the {} \"{}\" is not aligned to the {} bytes that {} needs",
                   what, names[i], alignment, tensor.dtype());
  }
}

bool Overlap(const Tensor& a, const Tensor& b) {
  const auto x = reinterpret_cast<uintptr_t>(a.raw()),
             y = reinterpret_cast<uintptr_t>(b.raw());
  return std::max(x, y) < std::min(x + a.bytes(), y + b.bytes());
}

}  // namespace

struct Predictor::State {
  State(const Workspace& weights, const NetDef& net,
        const PredictorOptions& options)
      : weights(weights),
        function(weights, net, options),
        compiled(std::make_shared<executor::CompiledNet>(
            weights, function.net,
            NetOptions{function.outputs, options.device, options.threads})) {
    if (weights.Has(kRandomStateBlob)) {
      const auto numbers = weights.Fetch(kRandomStateBlob).ToVector<int64_t>();
      DOPPIO_ENFORCE(numbers.size() == 2, "{} must be int64 [2]",
                     kRandomStateBlob);
      seed = numbers[0];
      runs = numbers[1];
    }
    runners = new Runner(weights, function, compiled);
  }
  ~State() {
    for (Runner* s = runners; s;) delete std::exchange(s, s->next);
  }

  // A thread gets its last runner if it can, which has plans for its shapes.
  // There are as many as there have ever been runs at once.
  BusyRunner Acquire() {
    const std::thread::id me = std::this_thread::get_id();
    for (const bool any : {false, true}) {
      for (Runner* s = runners.load(); s; s = s->next) {
        if (!any && s->last_user.load(std::memory_order_relaxed) != me)
          continue;
        if (s->busy.exchange(true, std::memory_order_acquire)) continue;
        if (any) s->last_user = me;
        return BusyRunner(s);
      }
    }
    auto* added = new Runner(weights, function, compiled);
    added->busy = true;
    added->last_user = me;
    added->next = runners;
    while (!runners.compare_exchange_weak(added->next, added)) {
    }
    return BusyRunner(added);
  }

  void Feed(Runner& runner, std::span<const Tensor> inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      Tensor& tensor = runner.inputs[i].blob->mutable_tensor();
      if (runner.inputs[i].in_place) {
        tensor = View(inputs[i]);
      } else {
        tensor = inputs[i];
      }
    }
    for (const auto& [own, source] : runner.state) *own = *source;
    if (runner.random) {  // One counter, so that no two threads draw the same.
      Tensor& tensor = runner.random->mutable_tensor();
      tensor.Reset({DType::kInt64, {2}});
      std::ranges::copy(std::array{seed, runs++}, tensor.data<int64_t>());
    }
  }

  std::unique_ptr<Workspace> own_weights;
  const Workspace& weights;
  const Function function;
  const std::shared_ptr<const executor::CompiledNet> compiled;
  std::atomic<Runner*> runners = nullptr;
  int64_t seed = 0;
  std::atomic<int64_t> runs = 0;
};

Predictor::Predictor(const Workspace& weights, const NetDef& net,
                     const PredictorOptions& options)
    : state_(std::make_unique<State>(weights, net, options)) {}

Predictor::Predictor(std::unique_ptr<Workspace> weights, const NetDef& net,
                     const PredictorOptions& options)
    : Predictor(*weights, net, options) {
  state_->own_weights = std::move(weights);
}

Predictor::Predictor(Predictor&&) noexcept = default;
Predictor& Predictor::operator=(Predictor&&) noexcept = default;
Predictor::~Predictor() = default;

const Names& Predictor::inputs() const { return state_->function.inputs; }
const Names& Predictor::outputs() const { return state_->function.outputs; }

void Predictor::Run(std::span<const Tensor> inputs,
                    std::span<Tensor> outputs) const {
  const Function& function = state_->function;
  EnforceUsable(inputs, function.inputs, "input");
  EnforceUsable(outputs, function.outputs, "output");
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto overlaps = [&](const Tensor& t) {
      return Overlap(t, outputs[i]);
    };
    DOPPIO_ENFORCE(std::ranges::none_of(inputs, overlaps) &&
                       std::ranges::none_of(outputs.first(i), overlaps),
                   "the output \"{}\" overlaps an input or another output",
                   function.outputs[i]);
  }
  const BusyRunner runner = state_->Acquire();
  state_->Feed(*runner, inputs);
  for (size_t i = 0; i < outputs.size(); ++i)
    runner->outputs[i].WriteTo(&outputs[i]);
  runner->session.Run();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Blob& own = *runner->outputs[i].blob;
    const Tensor& result = own.is_tensor()
                               ? own.tensor()
                               : runner->workspace.Get(function.outputs[i]);
    Tensor& output = outputs[i];
    DOPPIO_ENFORCE(result.type() == output.type(),
                   "the output \"{}\" is {}, but its buffer is {}",
                   function.outputs[i], result.type().ToString(),
                   output.type().ToString());
    if (result.raw() == output.raw()) continue;
    CopyBytes(result.memory(), result.raw(), output.memory(), output.raw(),
              output.bytes());
  }
}

std::vector<Tensor> Predictor::Run(std::span<const Tensor> inputs) const {
  EnforceUsable(inputs, state_->function.inputs, "input");
  const BusyRunner runner = state_->Acquire();
  state_->Feed(*runner, inputs);
  for (Runner::Port& output : runner->outputs) output.WriteTo(nullptr);
  runner->session.Run();
  std::vector<Tensor> results;
  results.reserve(outputs().size());
  for (size_t i = 0; i < outputs().size(); ++i) {
    const auto& [blob, is_own, borrows] = runner->outputs[i];
    // The next run allocates another, which costs less than a copy.
    const bool moves = is_own && blob->is_tensor() &&
                       &blob->tensor().memory() == &HostMemory();
    results.push_back(moves ? std::move(blob->mutable_tensor())
                            : runner->workspace.Fetch(outputs()[i]));
  }
  return results;
}

}  // namespace doppio
