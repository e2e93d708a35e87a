#include "doppio/workspace/executor/program.h"

#include <algorithm>
#include <map>
#include <utility>

#include "doppio/operators/kernels/stream.h"
#include "doppio/workspace/executor/arena.h"

namespace doppio {
namespace {

using Route = Program::Result::Route;

// Its operator is the memory that is not the host's, if either is not.
void CopyStep(const void* memory, const Context& ctx,
              const Operands& operands) {
  const int64_t bytes = operands.inputs->type.bytes();
  if (bytes == 0) return;
  const void* const from = operands.inputs->data;
  void* const to = operands.outputs->data;
  ctx.stream ? ctx.stream->Transfer(from, to, bytes)
             : static_cast<const Memory*>(memory)->Copy(from, to, bytes);
}

Slot* Root(Slot* slot) {
  while (slot->merged_into) slot = slot->merged_into;
  return slot;
}

class Lowering {
 public:
  Lowering(Inference& inference, Program& program)
      : inference_(inference),
        program_(program),
        slots_(inference.num_values()),
        result_of_(inference.num_values()) {
    for (Program::Result& result : program.results) {
      result_of_[result.value.id] = &result;
    }
  }

  void Run() {
    for (const Task& task : inference_.tasks) Upload(task);
    for (const Task& task : inference_.tasks) Add(task);
    for (Program::Result& result : program_.results) Claim(result);
    for (Program::Result& result : program_.results) ChooseRoute(result);
    for (size_t i = 0; i < program_.steps.size(); ++i) {
      WorkInPlace(static_cast<int>(i));
    }
    PlanArenas();
  }

 private:
  struct Ports {
    std::vector<Slot*> inputs, outputs;
  };

  int now() const { return static_cast<int>(program_.steps.size()); }

  Slot* NewSlot(const Memory& memory, int64_t bytes) {
    return &program_.slots.emplace_back(Slot{&memory, bytes});
  }

  // One that the next step writes.
  Slot* WrittenSlot(const Memory& memory, TensorView& view) {
    Slot* slot = NewSlot(memory, view.type.bytes());
    slot->in_arena = true;
    slot->first = now();
    Use(slot, view);
    return slot;
  }

  void Use(Slot* slot, TensorView& view) {
    slot->pointers.push_back(const_cast<const void**>(&view.data));
    slot->last = now();
  }

  Slot* SlotOf(Value value) {
    if (slots_[value.id]) return slots_[value.id];
    const Blob* blob = inference_.fact(value).blob;
    Slot*& slot = program_.blobs[blob].slot;
    if (!slot) slot = NewSlot(blob->tensor().memory(), blob->tensor().bytes());
    return slot;
  }

  Slot* DerivedSlot(Value value, const Context& context,
                    const Shapes::Derivation& derivation) {
    SlotOf(value);
    Slot* slot = NewSlot(context.device->memory(), derivation.bytes);
    program_.blobs[inference_.fact(value).blob].derived.push_back(
        {slot, context.device->name + ": " + derivation.key, context,
         derivation.make});
    return slot;
  }

  Slot* AddCopy(Slot* from, const TensorType& type, const Memory& memory) {
    std::vector<TensorView>& views = program_.views.emplace_back(
        2, TensorView{nullptr, nullptr, true, type});
    Use(from, views[0]);
    Slot* to = WrittenSlot(memory, views[1]);
    ports_.push_back({{from}, {to}});
    const Memory* const far = &memory == &HostMemory() ? from->memory : &memory;
    const Device* const accelerator = program_.accelerator;
    const bool queued = accelerator && far == &accelerator->memory();
    program_.steps.push_back({CopyStep,
                              far,
                              queued ? Context{accelerator} : Context(),
                              {&views[0], &views[1], nullptr, 1, 1},
                              nullptr,
                              from->memory != &memory});
    return to;
  }

  // The value in the memory of the context's device, copied there if need be.
  Slot* SlotFor(Value value, const Context& context) {
    const Memory& memory = context.device->memory();
    Slot* slot = SlotOf(value);
    for (Slot* copy = slot; copy; copy = copy->twin) {
      if (copy->memory == &memory) return copy;
    }
    Slot* twin = nullptr;
    if (inference_.fact(value).constant) {
      twin = DerivedSlot(value, context, {0, "copy", slot->bytes});
    } else {
      const bool direct =
          slot->memory == &HostMemory() || context.device->is_host();
      twin = AddCopy(direct ? slot : SlotFor(value, Context()),
                     inference_.type(value), memory);
    }
    twin->twin = std::exchange(slot->twin, twin);
    return twin;
  }

  // Blobs go to an accelerator first, so that no copy parts its steps.
  void Upload(const Task& task) {
    if (!task.context.device->is_accelerator() || !task.NeedsRun()) return;
    program_.accelerator = task.context.device;
    const Node& node = task.node;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (task.Reads(i) && inference_.fact(node.inputs[i]).blob &&
          !node.kind->schema.input(i).Is(kOnHost)) {
        SlotFor(node.inputs[i], task.context);
      }
    }
  }

  void Add(const Task& task) {
    const Node& node = task.node;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const int viewed = task.shapes.outputs()[i].view_of;
      if (viewed >= 0) slots_[node.outputs[i].id] = SlotOf(node.inputs[viewed]);
    }
    if (task.NeedsRun()) AddCall(task);
    // Now, so that a copy of state does not hold up its update.
    for (const Value output : node.outputs) {
      if (output && result_of_[output.id]) Claim(*result_of_[output.id]);
    }
  }

  void AddCall(const Task& task) {
    const Node& node = task.node;
    const Schema& schema = node.kind->schema;
    const size_t num_inputs =
        std::max(node.inputs.size(), schema.inputs.size());
    std::vector<TensorView>& views = program_.views.emplace_back(
        num_inputs + std::max(node.outputs.size(), schema.outputs.size()));
    Ports ports = {std::vector<Slot*>(node.inputs.size()),
                   std::vector<Slot*>(node.outputs.size())};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!node.inputs[i]) continue;
      views[i] = {nullptr, nullptr, true, inference_.type(node.inputs[i])};
      if (!task.Reads(i)) continue;
      ports.inputs[i] =
          SlotFor(node.inputs[i],
                  schema.input(i).Is(kOnHost) ? Context() : task.context);
    }
    // Only now that the copies are in is it this step's turn.
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (ports.inputs[i]) Use(ports.inputs[i], views[i]);
    }
    for (const Shapes::Derivation& derivation : task.shapes.derivations()) {
      DerivedSlot(node.inputs[derivation.input], task.context, derivation)
          ->pointers.push_back(&views[derivation.input].derived);
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!task.Writes(i)) continue;
      TensorView& view = views[num_inputs + i];
      view = {nullptr, nullptr, true, inference_.type(node.outputs[i])};
      ports.outputs[i] = slots_[node.outputs[i].id] =
          WrittenSlot(task.context.device->memory(), view);
    }
    if (task.shapes.may_fail()) last_fallible_ = now();
    ports_.push_back(std::move(ports));
    program_.steps.push_back({task.shapes.overload()->call,
                              task.op.get(),
                              task.context,
                              {views.data(), views.data() + num_inputs, nullptr,
                               static_cast<int>(node.inputs.size()),
                               static_cast<int>(node.outputs.size())},
                              &task});
  }

  // Gives a result a slot that is written by a step and holds no other.
  void Claim(Program::Result& result) {
    if (result.slot) return;
    result.slot = SlotOf(result.value);
    if (!result.slot->in_arena || result.slot->holds_result) {
      result.slot = AddCopy(result.slot, inference_.type(result.value),
                            *result.slot->memory);
    }
    result.slot->holds_result = true;
  }

  // Whether the step that writes `output` may do so over `input`.
  bool MayOverwrite(const Slot* input, const Slot* output) const {
    if (input->memory != output->memory || input->bytes != output->bytes ||
        input->last > output->first) {
      return false;
    }
    const Step& step = program_.steps[output->first];
    const Ports& ports = ports_[output->first];
    const auto port = static_cast<int>(
        std::ranges::find(ports.outputs, output) - ports.outputs.begin());
    for (int i = 0; i < static_cast<int>(ports.inputs.size()); ++i) {
      if (!ports.inputs[i] || Root(ports.inputs[i]) != input) continue;
      if (!step.task ||
          step.operands.inputs[i].type.dtype !=
              step.operands.outputs[port].type.dtype ||
          !std::ranges::count(step.task->shapes.in_place(),
                              std::pair(i, port))) {
        return false;
      }
    }
    return true;
  }

  static void Merge(Slot* slot, Slot* into) {
    into->pointers.insert(into->pointers.end(), slot->pointers.begin(),
                          slot->pointers.end());
    into->last = std::max(slot->last, slot->first + 1);
    slot->pointers.clear();
    slot->in_arena = false;
    slot->merged_into = into;
  }

  void ChooseRoute(Program::Result& result) {
    Slot* slot = result.slot;
    const auto use = program_.blobs.find(result.state);
    if (!result.state) {
      slot->in_arena = false;
    } else if (use != program_.blobs.end() && slot->first >= last_fallible_ &&
               result.state->tensor().type() == inference_.type(result.value) &&
               MayOverwrite(use->second.slot, slot)) {
      result.route = Route::kInPlace;
      program_.steps[slot->first].overwrites_state = true;
      Merge(slot, use->second.slot);
    } else {
      result.route = Route::kDeferred;
      slot->last = now();
    }
  }

  void WorkInPlace(int index) {
    const Task* task = program_.steps[index].task;
    if (!task) return;
    const Ports& ports = ports_[index];
    for (const auto& [i, o] : task->shapes.in_place()) {
      if (i >= static_cast<int>(ports.inputs.size()) || !ports.inputs[i] ||
          o >= static_cast<int>(ports.outputs.size()) || !ports.outputs[o]) {
        continue;
      }
      Slot *input = Root(ports.inputs[i]), *output = ports.outputs[o];
      if (input->in_arena && output->in_arena && MayOverwrite(input, output)) {
        Merge(output, input);
      }
    }
  }

  void PlanArenas() {
    std::map<const Memory*, std::vector<Slot*>> by_memory;
    for (Slot& slot : program_.slots) {
      if (slot.in_arena) by_memory[slot.memory].push_back(&slot);
    }
    for (const auto& [memory, slots] : by_memory) {
      std::vector<Lifetime> lifetimes;
      for (const Slot* slot : slots) {
        lifetimes.push_back({slot->bytes, slot->first, slot->last});
      }
      program_.arena_bytes[memory] = PlanArena(lifetimes);
      for (size_t i = 0; i < slots.size(); ++i)
        slots[i]->offset = lifetimes[i].offset;
    }
    for (Program::Result& result : program_.results) {
      result.slot = Root(result.slot);
    }
  }

  Inference& inference_;
  Program& program_;
  std::vector<Slot*> slots_;  // By value, for those that tasks give.
  std::vector<Program::Result*> result_of_;
  std::vector<Ports> ports_;  // By step.
  int last_fallible_ = -1;
};

}  // namespace

void BlobUse::RefreshDerived(const Blob& blob) {
  for (const Derived& wanted : derived) {
    const auto make = [&wanted, &blob](Tensor& result) {
      const Tensor& source = blob.tensor();
      const Memory& memory = *wanted.slot->memory;
      result.Reset({DType::kUInt8, {wanted.slot->bytes}}, memory);
      if (!wanted.make) {
        CopyBytes(source.memory(), source.raw(), memory, result.raw(),
                  source.bytes());
      } else if (&source.memory() == &memory) {
        wanted.make(wanted.context, source.raw(), result.raw());
      } else {
        wanted.make(wanted.context, source.To(memory).raw(), result.raw());
      }
    };
    wanted.slot->MoveTo(blob.Derived(wanted.key, make).raw());
  }
}

Program::Program(Inference& inference, std::vector<Result> given)
    : results(std::move(given)) {
  Lowering(inference, *this).Run();
  for (auto& [blob, use] : blobs) use.Refresh(*blob);
}

void Program::MoveInto(SharedMemory& shared) {
  for (const auto& [memory, bytes] : arena_bytes) {
    const char* const arena = shared.Arena(*memory, bytes);
    for (Slot& slot : slots) {
      if (slot.in_arena && slot.memory == memory)
        slot.MoveTo(arena + slot.offset);
    }
  }
}

}  // namespace doppio
