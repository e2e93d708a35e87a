#include "doppio/workspace/executor/plan.h"

#include <algorithm>
#include <utility>

#include "doppio/workspace/executor/arena.h"

namespace doppio::executor {
namespace {

using Kind = Plan::Buffer::Kind;
using Route = Plan::Result::Route;
constexpr int kNone = Plan::kNone;

class Layout {
 public:
  Layout(const Stage& stage, const Inference& inference,
         const std::vector<const PreparedOperator*>& prepared, Plan& plan)
      : stage_(stage),
        prepared_(prepared),
        plan_(plan),
        inference_(inference),
        nodes_(plan.compiled->schedule()),
        buffer_of_(inference_.graph().num_values(), kNone),
        result_of_(buffer_of_.size(), kNone) {
    plan.steps.reserve(nodes_.size());
    plan.operands.reserve(4 * nodes_.size());
    plan.buffers.reserve(stage.inputs.size() + 2 * nodes_.size());
    uses_.reserve(plan.buffers.capacity());
  }

  void Run() {
    // The buffer of an input has that input's number.
    for (int i = 0; i < std::ssize(stage_.inputs); ++i) {
      const Assumption& input = plan_.assumptions[i];
      buffer_of_[stage_.inputs[i].value.id] =
          AddBuffer({.kind = Kind::kInput,
                     .memory = input.memory,
                     .bytes = input.type->bytes(),
                     .source = i});
    }
    for (const Stage::Output& output : stage_.outputs) {
      result_of_[output.value.id] = static_cast<int>(plan_.results.size());
      plan_.results.push_back({inference_[output.value].type});
    }
    for (size_t n = 0; n < nodes_.size(); ++n) Upload(nodes_[n]);
    for (size_t n = 0; n < nodes_.size(); ++n) Add(n);
    for (const Stage::Output& output : stage_.outputs) Claim(output.value);
    for (size_t i = 0; i < plan_.results.size(); ++i)
      ChooseRoute(plan_.results[i], stage_.outputs[i]);
    for (const Plan::Step& step : plan_.steps) WorkInPlace(step);
    for (Plan::Operand& operand : plan_.operands)
      operand.buffer = Root(operand.buffer);
    for (Plan::Result& result : plan_.results)
      result.buffer = Root(result.buffer);
    PlanArenas();
  }

 private:
  // What the layout knows of a buffer, and the plan need not.
  struct Use {
    int first = -1, last = -1;  // The steps that write it and last use it.
    int merged_into = kNone;
    int next_copy = kNone;  // The same elements in another memory.
    bool holds_result = false;
  };

  int now() const { return static_cast<int>(plan_.steps.size()); }

  int AddBuffer(const Plan::Buffer& buffer) {
    plan_.buffers.push_back(buffer);
    uses_.emplace_back();
    return static_cast<int>(uses_.size()) - 1;
  }

  // One that the next step writes.
  int AddWritten(const Memory& memory, const TensorType& type) {
    const int buffer = AddBuffer({Kind::kArena, &memory, type.bytes()});
    uses_[buffer].first = uses_[buffer].last = now();
    return buffer;
  }

  int AddDerived(int source, const Context& context,
                 const internal::Derivation* derivation) {
    return AddBuffer(
        {.kind = Kind::kDerived,
         .memory = &context.device->memory(),
         .bytes = derivation ? derivation->bytes : plan_.buffers[source].bytes,
         .source = source,
         .derivation = derivation,
         .context = &context});
  }

  int Root(int buffer) const {
    while (buffer != kNone && uses_[buffer].merged_into != kNone)
      buffer = uses_[buffer].merged_into;
    return buffer;
  }

  // None if a later step is to write it.
  int BufferOf(Value value) {
    int& buffer = buffer_of_[value.id];
    if (buffer != kNone) return buffer;
    const ValueInfo& info = inference_[value];
    if (info.source) return buffer = buffer_of_[info.source.id];
    if (!info.folds) return kNone;
    return buffer = AddBuffer({.kind = Kind::kConstant,
                               .memory = &info.blob->memory(),
                               .bytes = info.blob->type().bytes(),
                               .constant = info.blob});
  }

  int AddCopy(int from, const TensorType& type, const Memory& memory) {
    uses_[from].last = now();
    const int to = AddWritten(memory, type),
              first = static_cast<int>(plan_.operands.size());
    plan_.operands.push_back({&type, from});
    plan_.operands.push_back({&type, to});
    const Memory* const far =
        &memory == &HostMemory() ? plan_.buffers[from].memory : &memory;
    Context context;
    for (const Device* device : plan_.accelerators) {
      if (far == &device->memory()) context.device = device;
    }
    plan_.steps.push_back({nullptr, nullptr, context, first, first + 1, 1, 1});
    return to;
  }

  // The value in the memory of the context's device, copied there if need be.
  int BufferIn(Value value, const Context& context) {
    const Memory& memory = context.device->memory();
    const int buffer = BufferOf(value);
    for (int copy = buffer; copy != kNone; copy = uses_[copy].next_copy) {
      if (plan_.buffers[copy].memory == &memory) return copy;
    }
    const ValueInfo& info = inference_[value];
    const bool direct = plan_.buffers[buffer].memory == &HostMemory() ||
                        context.device->is_host();
    const int copy = info.folds
                         ? AddDerived(buffer, context, nullptr)
                         : AddCopy(direct ? buffer : BufferIn(value, Host()),
                                   *info.type, memory);
    uses_[copy].next_copy = std::exchange(uses_[buffer].next_copy, copy);
    return copy;
  }

  static const Context& Host() {
    static const Context host;
    return host;
  }

  bool Runs(const NodeList::Entry& node) const {
    const PreparedOperator& op = *prepared_[node.id];
    return op.needs_run && !Folds(nodes_.outputs(node), op, inference_);
  }

  // Blobs go to an accelerator first, so that no copy comes between its steps.
  void Upload(const NodeList::Entry& node) {
    if (!node.op->device->is_accelerator()) return;
    const Context& context = prepared_[node.id]->context;
    if (!context.device->is_accelerator() || !Runs(node)) return;
    if (std::ranges::count(plan_.accelerators, context.device) == 0)
      plan_.accelerators.push_back(context.device);
    const std::span<const Value> inputs = nodes_.inputs(node);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] && node.op->Reads(i) && !node.op->Is(i, kOnHost) &&
          BufferOf(inputs[i]) != kNone)
        BufferIn(inputs[i], context);
    }
  }

  void Add(size_t n) {
    const NodeList::Entry& node = nodes_[n];
    const PreparedOperator& op = *prepared_[node.id];
    const std::span<const Value> outputs = nodes_.outputs(node);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const int viewed = op.outputs[i].pattern.view_of;
      // A constant that only folded nodes read has no elements any more.
      if (viewed >= 0 && !inference_[outputs[i]].folds)
        buffer_of_[outputs[i].id] = BufferOf(nodes_.inputs(node)[viewed]);
    }
    if (Runs(node)) AddCall(n, op);
    // Now, so that a copy of state does not hold up its update.
    for (const Value output : outputs) {
      if (output && result_of_[output.id] != kNone) Claim(output);
    }
  }

  void AddCall(size_t n, const PreparedOperator& op) {
    const NodeList::Entry& node = nodes_[n];
    const std::span<const Value> inputs = nodes_.inputs(node),
                                 outputs = nodes_.outputs(node);
    const Schema& schema = node.op->kind->schema;
    const auto first_input = static_cast<int>(plan_.operands.size());
    const auto first_output =
        first_input +
        static_cast<int>(std::max(inputs.size(), schema.inputs.size()));
    plan_.operands.resize(first_output +
                          std::max(outputs.size(), schema.outputs.size()));
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i]) continue;
      const Context& context = node.op->Is(i, kOnHost) ? Host() : op.context;
      const int buffer =
          node.op->Reads(i) ? BufferIn(inputs[i], context) : kNone;
      plan_.operands[first_input + i] = {inference_[inputs[i]].type, buffer};
    }
    // Only now that the copies are in is it this step's turn.
    for (int i = first_input; i < first_output; ++i) {
      if (plan_.operands[i].buffer != kNone)
        uses_[plan_.operands[i].buffer].last = now();
    }
    for (const internal::Derivation& derivation : op.derivations) {
      plan_.operands[first_input + derivation.input].derived = AddDerived(
          BufferOf(inputs[derivation.input]), op.context, &derivation);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!op.outputs[i].is_written()) continue;
      const TensorType& type = *op.outputs[i].type;
      buffer_of_[outputs[i].id] = AddWritten(op.context.device->memory(), type);
      plan_.operands[first_output + i] = {&type, buffer_of_[outputs[i].id]};
    }
    if (op.may_fail) last_fallible_ = now();
    checks_data_ |= op.checks_data;
    plan_.steps.push_back({&inference_.graph().nodes[n], &op, op.context,
                           first_input, first_output, node.num_inputs,
                           node.num_outputs});
  }

  // Gives a result a buffer that a step writes and that holds no other result.
  void Claim(Value value) {
    Plan::Result& result = plan_.results[result_of_[value.id]];
    if (result.buffer != kNone) return;
    result.buffer = BufferOf(value);
    const Plan::Buffer& buffer = plan_.buffers[result.buffer];
    if (buffer.kind != Kind::kArena || uses_[result.buffer].holds_result)
      result.buffer = AddCopy(result.buffer, *result.type, *buffer.memory);
    uses_[result.buffer].holds_result = true;
  }

  // Whether the step that writes `output` may do so over `input`.
  bool MayOverwrite(int input, int output) const {
    const Plan::Buffer &from = plan_.buffers[input],
                       &to = plan_.buffers[output];
    if (from.memory != to.memory || from.bytes != to.bytes ||
        uses_[input].last > uses_[output].first)
      return false;
    const Plan::Step& step = plan_.steps[uses_[output].first];
    int port = 0;
    while (plan_.operands[step.first_output + port].buffer != output) ++port;
    const DType dtype = plan_.operands[step.first_output + port].type->dtype;
    for (int i = 0; i < step.num_inputs; ++i) {
      const Plan::Operand& operand = plan_.operands[step.first_input + i];
      if (Root(operand.buffer) != input) continue;
      if (!step.op || operand.type->dtype != dtype ||
          std::ranges::count(step.op->in_place, std::pair(i, port)) == 0)
        return false;
    }
    return true;
  }

  void Merge(int buffer, int into) {
    uses_[into].last = std::max(uses_[buffer].last, uses_[buffer].first + 1);
    uses_[buffer].merged_into = into;
    plan_.buffers[buffer].kind = Kind::kUnused;
  }

  // The stage's input to which the step that writes `buffer` may append.
  int ExtendedInput(int buffer) const {
    const Plan::Step& step = plan_.steps[uses_[buffer].first];
    if (!step.op || !step.op->appends) return kNone;
    const auto [i, o] = *step.op->appends;
    if (i >= step.num_inputs || o >= step.num_outputs ||
        plan_.operands[step.first_output + o].buffer != buffer)
      return kNone;
    const int input = plan_.operands[step.first_input + i].buffer;
    if (input == kNone) return kNone;
    const Plan::Buffer &from = plan_.buffers[input],
                       &to = plan_.buffers[buffer];
    return from.kind == Kind::kInput && to.memory == &HostMemory() &&
                   from.bytes <= to.bytes
               ? input
               : kNone;
  }

  void ChooseRoute(Plan::Result& result, const Stage::Output& output) {
    const int state = output.replaces;
    Use& use = uses_[result.buffer];
    result.extends = ExtendedInput(result.buffer);
    if (state < 0 && (!output.is_state || !checks_data_)) {
      plan_.buffers[result.buffer].kind = Kind::kResult;
    } else if (state >= 0 && state == result.extends) {
      // The old elements stay, so later steps may still read them, or fail.
      result.route = Route::kAppended;
      plan_.buffers[result.buffer].kind = Kind::kResult;
    } else if (state >= 0 && use.first >= last_fallible_ &&
               *plan_.assumptions[state].type == *result.type &&
               MayOverwrite(state, result.buffer)) {
      result.route = Route::kInPlace;
      plan_.steps[use.first].overwrites_state = true;
      Merge(result.buffer, state);
    } else {
      result.route = Route::kDeferred;
      use.last = now();
    }
  }

  void WorkInPlace(const Plan::Step& step) {
    if (!step.op) return;
    const auto in_arena = [&](int buffer) {
      return buffer != kNone && plan_.buffers[buffer].kind == Kind::kArena;
    };
    for (const auto& [i, o] : step.op->in_place) {
      if (i >= step.num_inputs || o >= step.num_outputs) continue;
      const int input = Root(plan_.operands[step.first_input + i].buffer);
      const int output = plan_.operands[step.first_output + o].buffer;
      if (in_arena(input) && in_arena(output) && MayOverwrite(input, output))
        Merge(output, input);
    }
  }

  void PlanArenas() {
    for (const Plan::Buffer& buffer : plan_.buffers) {
      const auto is_its = [&](const auto& arena) {
        return arena.first == buffer.memory;
      };
      if (buffer.kind == Kind::kArena &&
          std::ranges::none_of(plan_.arena_bytes, is_its))
        plan_.arena_bytes.emplace_back(buffer.memory, 0);
    }
    for (auto& [memory, bytes] : plan_.arena_bytes) bytes = PlanArenaIn(memory);
  }

  int64_t PlanArenaIn(const Memory* memory) {
    const auto is_there = [&](const Plan::Buffer& buffer) {
      return buffer.kind == Kind::kArena && buffer.memory == memory;
    };
    std::vector<Lifetime> lifetimes;
    lifetimes.reserve(plan_.steps.size());
    for (size_t i = 0; i < uses_.size(); ++i) {
      if (is_there(plan_.buffers[i]))
        lifetimes.push_back(
            {plan_.buffers[i].bytes, uses_[i].first, uses_[i].last});
    }
    const int64_t bytes = PlanArena(lifetimes);
    auto lifetime = lifetimes.begin();
    for (Plan::Buffer& buffer : plan_.buffers) {
      if (is_there(buffer)) buffer.offset = lifetime++->offset;
    }
    return bytes;
  }

  const Stage& stage_;
  const std::vector<const PreparedOperator*>& prepared_;
  Plan& plan_;
  const Inference& inference_;
  const NodeList& nodes_;
  std::vector<int> buffer_of_, result_of_;  // By value.
  std::vector<Use> uses_;                   // By buffer.
  int last_fallible_ = -1;
  bool checks_data_ = false;
};

}  // namespace

int64_t Plan::bytes() const {
  constexpr int64_t kBytesOfAnItem = 128;
  return inference->bytes() + folded.bytes +
         kBytesOfAnItem * static_cast<int64_t>(steps.size() + operands.size() +
                                               buffers.size());
}

void LayOut(const Stage& stage, const Inference& inference,
            const std::vector<const PreparedOperator*>& prepared, Plan& plan) {
  Layout(stage, inference, prepared, plan).Run();
}

}  // namespace doppio::executor
