#include "doppio/workspace/executor/region_call.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/random_state.h"
#include "doppio/workspace/executor/condition.h"
#include "doppio/workspace/executor/session.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/graph/incremental_inference.h"
#include "doppio/workspace/graph/loop_types.h"
#include "doppio/workspace/interrupt.h"

namespace doppio::executor {
namespace {

// A region as a net in which only the ports have names. An output that takes
// over an input's blob has that input's name, which makes it the net's state.
struct PortedGraph {
  PortedGraph(const Region& region, const std::vector<int>& state, bool is_loop)
      : graph(region.graph),
        written_as_(std::exchange(graph.names, {})),
        is_input_(written_as_.size()) {
    graph.names.resize(written_as_.size());
    graph.fed = graph.last = {};
    for (const Value input : region.inputs) {
      inputs.push_back(graph.names[input.id] = FreshName(input));
      graph.fed[inputs.back()] = input;
      is_input_[input.id] = true;
    }
    for (size_t i = 0; i < region.outputs.size(); ++i) {
      outputs.push_back(state[i] >= 0 ? inputs[state[i]]
                                      : FreshName(region.outputs[i]));
    }
    NameOutputs(region, state, is_loop);
    NameEarlierVersions(region, state);
  }

  Graph graph;
  std::vector<std::string> inputs, outputs;
  Values results;
  // A branch's outputs that are its inputs, which may be any kind of blob.
  std::vector<std::pair<int, int>> passed_on;

 private:
  std::string FreshName(Value value) {
    std::string name = value ? written_as_[value.id] : "";
    if (name.empty()) name = "port";
    if (const int count = name_counts_[name]++; count > 0)
      return FreshNameAfter(name, count);
    return name;
  }
  std::string FreshNameAfter(const std::string& stem, int count) {
    while (name_counts_[fmt::format("{} {}", stem, count)]++ > 0) ++count;
    return fmt::format("{} {}", stem, count);
  }

  void NameOutputs(const Region& region, const std::vector<int>& state,
                   bool is_loop) {
    const std::vector<int> producers = Producers(graph);
    std::vector<int> last_use(graph.num_values(), -1);
    for (int n = 0; n < std::ssize(graph.nodes); ++n) {
      for (const Value input : graph.nodes[n].inputs) {
        if (input) last_use[input.id] = n;
      }
    }
    for (const Value output : region.outputs) {
      if (output) last_use[output.id] = static_cast<int>(graph.nodes.size());
    }
    for (int i = 0; i < std::ssize(region.outputs); ++i) {
      Value output = region.outputs[i];
      const Value replaced = state[i] >= 0 ? region.inputs[state[i]] : Value();
      if (!output || output == replaced) continue;
      const int input = static_cast<int>(
          std::ranges::find(region.inputs, output) - region.inputs.begin());
      if (!is_loop && is_input_[output.id] && !replaced &&
          std::ranges::count(state, input) == 0) {
        passed_on.emplace_back(input, i);
        continue;
      }
      // A later stage may still read what it replaces. A copy at the end costs
      // nothing if there is none.
      if (!graph.names[output.id].empty() ||
          (replaced && last_use[replaced.id] > producers[output.id]))
        output = graph.Op("Copy", {output});
      graph.names[output.id] = outputs[i];
      results.push_back(output);
    }
  }

  // A nested If or While may leave a blob as it finds it, so it must write the
  // blob that the region's other operators do.
  void NameEarlierVersions(const Region& region,
                           const std::vector<int>& state) {
    std::map<std::string_view, std::string_view> port_of;
    for (size_t i = 0; i < region.outputs.size(); ++i) {
      if (!region.outputs[i]) continue;
      const std::string& name = written_as_[region.outputs[i].id];
      if (state[i] < 0 || written_as_[region.inputs[state[i]].id] == name)
        port_of.emplace(name, outputs[i]);
    }
    port_of.erase("");
    for (const Node& node : graph.nodes) {
      for (size_t i = 0; i < node.outputs.size() && node.control; ++i) {
        const Value output = node.outputs[i];
        if (!output || !graph.names[output.id].empty() || !MayLeave(node, i))
          continue;
        const auto port = port_of.find(written_as_[output.id]);
        if (port != port_of.end()) graph.names[output.id] = port->second;
      }
    }
  }

  static bool MayLeave(const Node& node, size_t output) {
    const ControlFlow& flow = *node.control;
    if (flow.is_loop())
      return std::cmp_less(output, flow.num_carried) && !node.inputs[output];
    return !flow.regions[0].outputs[output] || !flow.regions[1].outputs[output];
  }

  const std::vector<std::string> written_as_;
  std::vector<bool> is_input_;
  std::map<std::string, int> name_counts_;
};

char* RowOf(const Tensor& stack, int64_t row, int64_t row_bytes) {
  return static_cast<char*>(const_cast<void*>(stack.raw())) + row * row_bytes;
}

const Tensor& TensorIn(const Blob& blob, size_t input) {
  DOPPIO_ENFORCE(blob.is_tensor(), "its input {} holds no tensor", input);
  return blob.tensor();
}

}  // namespace

class RegionCall::Runner {
 public:
  Runner(RegionCall& call, const Region& region)
      : name_(region.name), scope_(call.workspace_.registry()) {
    PortedGraph ported(region, call.state_, call.flow_.is_loop());
    std::vector<bool> is_read_only(call.stage_.graph.num_values());
    for (const Stage::Input& input : call.stage_.inputs)
      is_read_only[input.value.id] = input.is_read_only;
    for (int i = 0; i < std::ssize(ported.inputs); ++i) {
      input_links_.push_back(&scope_.links_[ported.inputs[i]]);
      // Only then may a parameter be folded.
      if (i >= call.flow_.first_captured() &&
          is_read_only[call.node_.inputs[i].id])
        ported.graph.last[ported.inputs[i]] = region.inputs[i];
    }
    for (const std::string& name : ported.outputs)
      output_links_.push_back(&scope_.links_[name]);
    if (call.flow_.is_random) {
      scope_.links_[std::string(kRandomStateBlob)] =
          &call.workspace_.MutableBlob(kRandomStateBlob);
    }
    scope_.constants_ = call.workspace_.constants_;
    passed_on_ = std::move(ported.passed_on);
    session_.emplace(std::make_shared<const CompiledNet>(
                         std::move(ported.graph), ported.results, Values(),
                         call.options_, scope_.constants_),
                     scope_, call.home_);
  }

  void Link(const std::vector<Blob*>& reads, const std::vector<Blob*>& writes) {
    const auto link = [&](Blob*& known, Blob* blob) {
      if (std::exchange(known, blob) != blob) ++scope_.generation_;
    };
    for (size_t i = 0; i < reads.size(); ++i) link(*input_links_[i], reads[i]);
    for (size_t i = 0; i < writes.size(); ++i)
      link(*output_links_[i], writes[i]);
  }

  void Run(std::vector<StepProfile>* profile) {
    InContext(name_, [&] { session_->Run(profile); });
    for (const auto& [input, output] : passed_on_)
      **output_links_[output] = **input_links_[input];
  }

 private:
  const std::string& name_;
  Workspace scope_;
  std::vector<Blob**> input_links_, output_links_;
  std::vector<std::pair<int, int>> passed_on_;
  std::optional<Session> session_;
};

RegionCall::RegionCall(const Stage& stage, Workspace& workspace,
                       NetOptions options)
    : stage_(stage),
      node_(stage.graph.nodes[0]),
      flow_(*node_.control),
      workspace_(workspace),
      options_(std::move(options)),
      state_(node_.outputs.size(), -1),
      reads_(node_.inputs.size()),
      writes_(node_.outputs.size()),
      outputs_(writes_.size()),
      inputs_(reads_.size()),
      own_inputs_(reads_.size()),
      own_outputs_(writes_.size()),
      own_rows_(reads_.size() + writes_.size()),
      stacks_(writes_.size()),
      sequences_(flow_.num_scanned),
      carried_types_(flow_.num_carried) {
  FindState();
}

RegionCall::~RegionCall() = default;

void RegionCall::FindState() {
  for (int i = 0; i < flow_.num_carried; ++i) state_[i] = i;
  if (flow_.is_loop()) return;
  std::map<std::string_view, int> by_name;
  for (int i = 1; i < std::ssize(node_.inputs); ++i)
    by_name.emplace(stage_.graph.names[node_.inputs[i].id], i);
  by_name.erase("");
  for (size_t i = 0; i < state_.size(); ++i) {
    if (!node_.outputs[i]) continue;
    const auto found = by_name.find(stage_.graph.names[node_.outputs[i].id]);
    if (found != by_name.end()) state_[i] = found->second;
  }
}

void RegionCall::BindPorts(const BlobOperands& operands) {
  home_ = operands.workspace;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    outputs_[i] = operands.outputs[i] ? operands.outputs[i] : &own_outputs_[i];
    const bool is_row = flow_.is_loop() && state_[i] < 0;
    writes_[i] = is_row ? &own_rows_[reads_.size() + i] : outputs_[i];
  }
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    inputs_[i] = operands.inputs[i];
    const auto output = std::ranges::find(outputs_, inputs_[i]);
    // An output would overwrite it before it has been read.
    if (output != outputs_.end() && state_[output - outputs_.begin()] != i)
      inputs_[i] = &(own_inputs_[i] = *inputs_[i]);
    // The regions' nets write no name of an input but that of state.
    reads_[i] = const_cast<Blob*>(inputs_[i]);
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (state_[i] < 0) continue;
    if (inputs_[state_[i]]) *outputs_[i] = *inputs_[state_[i]];
    reads_[state_[i]] = outputs_[i];
  }
  for (int i = 0; i < flow_.num_scanned; ++i) {
    const int input = flow_.num_carried + i;
    sequences_[i] = &TensorIn(*inputs_[input], input).type();
    reads_[input] = &own_rows_[input];
  }
}

RegionCall::Runner& RegionCall::RunnerOf(int region) {
  std::unique_ptr<Runner>& runner = runners_[region];
  if (!runner) runner = std::make_unique<Runner>(*this, flow_.regions[region]);
  runner->Link(reads_, writes_);
  return *runner;
}

void RegionCall::Run(const BlobOperands& operands,
                     std::vector<StepProfile>* profile) {
  BindPorts(operands);
  switch (flow_.kind) {
    case ControlFlow::Kind::kIf:
      return RunnerOf(IsTrue(*inputs_[0], operands.input_names[0]) ? 0 : 1)
          .Run(profile);
    case ControlFlow::Kind::kWhile:
      return RunWhile(operands.input_names[0]);
    case ControlFlow::Kind::kScan:
      return RunScan();
  }
}

void RegionCall::RunStep(Runner& body, int64_t step) {
  try {
    body.Run(nullptr);
  } catch (Error& error) {
    error.AddContext(fmt::format("step {}", step));
    throw;
  }
  InterruptHook::Poll();
}

void RegionCall::PutRow(size_t output, int64_t step, Tensor& stack) const {
  const Tensor& row = writes_[output]->tensor();
  const TensorType first = {stack.dtype(), stack.shape().From(1)};
  DOPPIO_ENFORCE(row.type() == first,
                 "the rows of its output {} must be alike to be stacked, but "
                 "step {} gives {} after {}",
                 output, step, row.type().ToString(), first.ToString());
  CopyBytes(row.memory(), row.raw(), stack.memory(),
            RowOf(stack, step, row.bytes()), row.bytes());
}

void RegionCall::RunScan() {
  const int64_t count = NumberOfSteps(flow_, sequences_);
  if (count == 0) return GiveEmptyStacks();
  for (int i = 0; i < flow_.num_carried; ++i)
    carried_types_[i] = TensorIn(*outputs_[i], i).type();
  Runner& body = RunnerOf(0);
  for (int64_t t = 0; t < count; ++t) {
    const int64_t step = flow_.reverse ? count - 1 - t : t;
    for (int i = flow_.num_carried; i < flow_.first_captured(); ++i) {
      const Tensor& rows = inputs_[i]->tensor();
      const TensorType row = TypeInBody(flow_, i, rows.type());
      reads_[i]->mutable_tensor() = Tensor::Borrow(
          row.dtype, row.shape, RowOf(rows, step, row.bytes()), rows.memory());
    }
    RunStep(body, step);
    for (int i = 0; i < flow_.num_carried; ++i) {
      EnforceCarriedType(flow_, i, carried_types_[i],
                         outputs_[i]->tensor().type());
    }
    for (size_t i = flow_.num_carried; i < outputs_.size(); ++i) {
      const Tensor& row = writes_[i]->tensor();
      Tensor& stack = outputs_[i]->mutable_tensor();
      if (t == 0) stack.Reset({row.dtype(), Shape{count}.Concat(row.shape())});
      PutRow(i, step, stack);
    }
  }
}

void RegionCall::RunWhile(std::string_view condition) {
  // With no first condition, the body runs at least once.
  if (inputs_[0] && !IsTrue(*outputs_[0], condition)) return GiveEmptyStacks();
  Runner& body = RunnerOf(0);
  int64_t count = 0;
  do {
    RunStep(body, count);
    for (size_t i = flow_.num_carried; i < outputs_.size(); ++i) {
      const Tensor& row = writes_[i]->tensor();
      Tensor& stack = stacks_[i];
      if (count == 0) {
        const int64_t room = std::max<int64_t>(stack.shape()[0], 1);
        stack.Reset({row.dtype(), Shape{room}.Concat(row.shape())});
      } else if (count == stack.shape()[0]) {
        Tensor longer(stack.dtype(), stack.shape().With(0, 2 * count));
        CopyBytes(HostMemory(), stack.raw(), HostMemory(), longer.raw(),
                  stack.bytes());
        stack = std::move(longer);
      }
      PutRow(i, count, stack);
    }
    ++count;
  } while (IsTrue(*outputs_[0], condition));
  for (size_t i = flow_.num_carried; i < outputs_.size(); ++i) {
    Tensor& output = outputs_[i]->mutable_tensor();
    output.Reset({stacks_[i].dtype(), stacks_[i].shape().With(0, count)});
    CopyBytes(HostMemory(), stacks_[i].raw(), HostMemory(), output.raw(),
              output.bytes());
  }
}

// Their rows have the types that inference gives. Where it cannot tell, because
// a shape depends on data, they are float32 scalars.
void RegionCall::GiveEmptyStacks() {
  if (std::ssize(outputs_) == flow_.num_carried) return;
  Graph graph = stage_.graph;
  IncrementalInference outside(graph, CpuDevice());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i] && inputs_[i]->is_tensor())
      outside.SetTensor(node_.inputs[i], inputs_[i]->tensor());
  }
  const RegionInference body(outside, node_, 0);
  for (size_t i = flow_.num_carried; i < outputs_.size(); ++i) {
    const TensorType row = body.output(i) ? *body.output(i) : TensorType();
    outputs_[i]->mutable_tensor().Reset(
        {row.dtype, Shape{0}.Concat(row.shape)});
  }
}

}  // namespace doppio::executor
