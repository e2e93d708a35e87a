#include "doppio/workspace/executor/region_call.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/random_state.h"
#include "doppio/workspace/executor/condition.h"
#include "doppio/workspace/executor/ported_graph.h"
#include "doppio/workspace/executor/session.h"
#include "doppio/workspace/graph/incremental_inference.h"
#include "doppio/workspace/graph/loop_types.h"
#include "doppio/workspace/interrupt.h"

namespace doppio::executor {

class RegionCall::Runner {
 public:
  Runner(RegionCall& call, const Region& region)
      : name_(region.name), scope_(&call.workspace_) {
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
      const Blob* const seen = call.workspace_.FindBlob(kRandomStateBlob);
      Blob& own = call.workspace_.MutableBlob(kRandomStateBlob);
      if (seen) own = *seen;
      scope_.links_[std::string(kRandomStateBlob)] = &own;
    }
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
      sequence_types_(flow_.num_scanned),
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
    sequence_types_[i] = TypeOfRows(*inputs_[input], input);
    sequences_[i] = &sequence_types_[i];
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
  for (size_t i = flow_.num_carried; i < writes_.size(); ++i)
    writes_[i]->Discard();
  try {
    body.Run(nullptr);
    for (size_t i = flow_.num_carried; i < writes_.size(); ++i)
      stacks_[i].Put(step, *writes_[i]);
  } catch (Error& error) {
    error.AddContext(fmt::format("step {}", step));
    throw;
  }
  InterruptHook::Poll();
}

void RegionCall::BeginStacks(std::optional<int64_t> count) {
  for (size_t i = flow_.num_carried; i < outputs_.size(); ++i)
    stacks_[i].Begin(*outputs_[i], i, count, flow_.is_ragged);
}

void RegionCall::EndStacks() {
  for (size_t i = flow_.num_carried; i < outputs_.size(); ++i) stacks_[i].End();
}

void RegionCall::RunScan() {
  const int64_t count = NumberOfSteps(flow_, sequences_);
  if (count == 0) return GiveEmptyStacks();
  for (int i = 0; i < flow_.num_carried; ++i) {
    DOPPIO_ENFORCE(outputs_[i]->is_tensor(), "its input {} holds no tensor", i);
    carried_types_[i] = outputs_[i]->tensor().type();
  }
  Runner& body = RunnerOf(0);
  BeginStacks(count);
  for (int64_t t = 0; t < count; ++t) {
    const int64_t step = flow_.reverse ? count - 1 - t : t;
    for (int i = flow_.num_carried; i < flow_.first_captured(); ++i)
      LendRow(*inputs_[i], step, *reads_[i]);
    RunStep(body, step);
    for (int i = 0; i < flow_.num_carried; ++i) {
      EnforceCarriedType(flow_, i, carried_types_[i],
                         outputs_[i]->tensor().type());
    }
  }
  EndStacks();
}

void RegionCall::RunWhile(std::string_view condition) {
  // With no first condition, the body runs at least once.
  if (inputs_[0] && !IsTrue(*outputs_[0], condition)) return GiveEmptyStacks();
  Runner& body = RunnerOf(0);
  BeginStacks(std::nullopt);
  int64_t step = 0;
  do {
    RunStep(body, step++);
  } while (IsTrue(*outputs_[0], condition));
  EndStacks();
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
