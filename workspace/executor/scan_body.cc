#include "doppio/workspace/executor/scan_body.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/scratch.h"
#include "doppio/operators/kernels/device_scratch.h"
#include "doppio/workspace/executor/compiled_body.h"
#include "doppio/workspace/executor/in_place_chains.h"
#include "doppio/workspace/executor/plan.h"
#include "doppio/workspace/graph/loop_types.h"

namespace doppio::executor {

// A plan, and where each of its operands lies in each step. The plan's arena is
// scratch memory.
class ScanBody::Program {
 public:
  Program(Shapes& s, const CompiledBody& compiled,
          std::shared_ptr<const Plan> plan)
      : plan_(std::move(plan)),
        flow_(*internal::Preparation::Of(s).control),
        num_steps_(s.input(flow_.num_carried)[0]),
        num_inputs_(s.num_inputs()),
        memory_(internal::Preparation::Of(s).context.device->memory()) {
    for (const auto& [memory, bytes] : plan_->arena_bytes) Reserve(bytes);
    for (int i = 0; i < flow_.num_carried; ++i)
      carried_.push_back({i, compiled.results[i]});
    for (int i = flow_.num_carried; i < flow_.first_captured(); ++i) {
      rows_.push_back({i, s.input(i).From(1).size() * SizeOf(s.dtype(i))});
    }
    std::vector<Place> places = PlaceBuffers(s, compiled);
    PlaceResults(s, compiled, places);
    std::vector<bool> is_copied(plan_->operands.size());
    for (const Plan::Step& step : plan_->steps) {
      if (!step.op) is_copied[step.first_input] = true;
    }
    for (int i = 0; i < std::ssize(plan_->operands); ++i) {
      const Plan::Operand& operand = plan_->operands[i];
      views_.push_back(operand.type ? TensorView{nullptr, operand.type, true}
                                    : TensorView());
      if (operand.buffer != Plan::kNone) {
        const Plan::Buffer& buffer = plan_->buffers[operand.buffer];
        const Place place = is_copied[i] && buffer.memory != &memory_
                                ? Uploaded(s, compiled, buffer)
                                : places[operand.buffer];
        (Moves(place.base) ? moving_ : fixed_).push_back({i, place});
      }
      if (operand.derived != Plan::kNone)
        derived_.push_back({i, places[operand.derived]});
    }
    for (const Plan::Step& step : plan_->steps) {
      calls_.push_back({step.op ? step.op->overload->call : CopyRow,
                        step.op ? step.op->object.get() : nullptr, step.context,
                        step.first_input, step.first_output, step.num_inputs,
                        step.num_outputs, step.node && step.node->is_random()});
    }
  }

  void Run(const Context& ctx, Random random, Each<AnyIn> inputs,
           Each<AnyOut> outputs) const {
    const kernels::DeviceScratch<char> scratch(ctx, bytes_);
    const Scratch<TensorView> views(std::ssize(views_));
    const Scratch<char*> bases(ResultBase(0) + std::ssize(results_));
    char* const memory = scratch.data();
    Begin(ctx, inputs, memory, bases.data(), views.data());
    for (int64_t t = 0; t < num_steps_; ++t) {
      const int64_t row = flow_.reverse ? num_steps_ - 1 - t : t;
      for (const auto [input, bytes] : rows_) {
        // A sequence that only counts the steps comes without its data.
        if (char* const first = Mutable(inputs[input].raw()))
          bases[input] = first + row * bytes;
      }
      for (int k = 0; k < std::ssize(results_); ++k) {
        const auto [stack, offset, step] = results_[k];
        bases[ResultBase(k)] =
            stack < 0 ? &memory[offset + (t & 1) * step]
                      : static_cast<char*>(outputs[stack].raw()) + row * step;
      }
      for (const auto [view, place] : moving_)
        views[view].data = bases[place.base];
      if (ctx.stream) [[unlikely]] {
        QueueStep(ctx, views.data(), random, row);
      } else {
        for (const Call& call : calls_)
          RunCall(call, call.context, views.data(), random, row);
      }
      for (const auto [input, result] : carried_)
        bases[input] = bases[ResultBase(result)];
    }
    for (const auto [i, result] : carried_) {
      if (outputs[i].wanted())
        Move(ctx, bases[i], outputs[i].raw(), outputs[i].bytes());
    }
  }

 private:
  // An address, as an offset from one of the run's bases. Those are the inputs,
  // what is derived from each, the scratch memory, and the results.
  struct Place {
    int base;
    int64_t offset = 0;
  };
  struct Placed {
    int view;
    Place place;
  };
  struct Carried {
    int input, result;
  };
  struct Row {
    int input;
    int64_t bytes;
  };
  // A result is a row of an output. Or else it is in the scratch memory, where
  // it takes turns in two buffers, or with no `step` stays in one.
  struct Home {
    int stack = -1;
    int64_t offset = 0, step = 0;
  };
  // All that the body derives from one captured input, end to end.
  struct Packing {
    void Make(const Context& ctx, const void* input, void* derived) const {
      for (const auto& [derivation, offset] : parts)
        derivation.make(ctx, input, static_cast<char*>(derived) + offset);
    }

    std::vector<std::pair<internal::Derivation, int64_t>> parts;
    int64_t bytes = 0;
    int64_t scratch_offset = -1;  // Unless it is kept with a weight.
  };
  struct Call {
    void (*function)(const void* op, const Context&, const Operands&);
    const void* op;
    Context context;
    int first_input, first_output, num_inputs, num_outputs;
    bool is_random;
  };

  static char* Mutable(const void* data) {
    return static_cast<char*>(const_cast<void*>(data));
  }
  static void Move(const Context& ctx, const void* from, void* to,
                   int64_t bytes) {
    if (bytes == 0 || from == to) return;
    if (ctx.stream) return ctx.stream->Transfer(from, to, bytes);
    std::memcpy(to, from, bytes);
  }
  static void CopyRow(const void*, const Context& ctx,
                      const Operands& operands) {
    Move(ctx, operands.inputs->data, operands.outputs->data,
         operands.inputs->type->bytes());
  }

  int DerivedBase(int input) const { return num_inputs_ + input; }
  int ScratchBase() const { return 2 * num_inputs_; }
  int ConstantBase() const { return ScratchBase() + 1; }
  int ResultBase(int result) const { return ScratchBase() + 2 + result; }
  bool Moves(int base) const {
    return base < flow_.first_captured() || base >= ResultBase(0);
  }

  int64_t Reserve(int64_t bytes) {
    return std::exchange(
        bytes_, CheckedAdd(bytes_, RoundUp(bytes, Memory::kAlignment)));
  }

  void PlaceResults(const Shapes& s, const CompiledBody& compiled,
                    std::vector<Place>& places) {
    results_.resize(plan_->results.size());
    std::vector<int> carriers(results_.size());
    for (const Carried& carried : carried_) ++carriers[carried.result];
    for (int i = flow_.num_carried; i < s.num_outputs(); ++i) {
      if (s.wants_output(i)) results_[compiled.results[i]].stack = i;
    }
    const InPlaceChains chains(*plan_);
    std::vector<bool> is_in_place(results_.size());
    for (const auto [input, k] : carried_) {
      if (results_[k].stack >= 0 || carriers[k] > 1) continue;
      // The buffer of a stage's input has that input's number.
      const auto from =
          std::ranges::find(compiled.ports, input) - compiled.ports.begin();
      if (from == std::ssize(compiled.ports)) continue;
      for (const int buffer :
           chains.Between(static_cast<int>(from), plan_->results[k].buffer)) {
        places[buffer] = {ResultBase(k)};
        is_in_place[k] = true;
      }
      if (is_in_place[k]) updated_.push_back({input, k});
    }
    for (int k = 0; k < std::ssize(results_); ++k) {
      places[plan_->results[k].buffer] = {ResultBase(k)};
      Home& home = results_[k];
      home.step = plan_->results[k].type->bytes();
      if (home.stack >= 0) continue;
      const int64_t bytes = RoundUp(home.step, Memory::kAlignment);
      home.step = is_in_place[k] ? 0 : bytes;
      home.offset = Reserve(bytes + home.step);
    }
  }

  Place Constant(const Tensor& tensor) {
    constants_.push_back(tensor.raw());
    return {ConstantBase(), std::ssize(constants_) - 1};
  }

  // On an accelerator, all that the body has on the host is known by now: the
  // constants, and the inputs that decide shapes.
  Place Uploaded(const Shapes& s, const CompiledBody& compiled,
                 const Plan::Buffer& buffer) {
    const Tensor& known = buffer.constant
                              ? buffer.constant->tensor()
                              : s.value(compiled.ports[buffer.source]);
    return Constant(uploaded_.emplace_back(known.To(memory_)));
  }

  Place Derived(const Shapes& s, const CompiledBody& compiled,
                const Plan::Buffer& buffer) {
    if (!buffer.derivation)
      return Uploaded(s, compiled, plan_->buffers[buffer.source]);
    const internal::Derivation& derivation = *buffer.derivation;
    if (const Blob* constant = plan_->buffers[buffer.source].constant) {
      return Constant(constant->Derived(derivation.key, [&](Tensor& result) {
        result.Reset({DType::kUInt8, {derivation.bytes}});
        derivation.make(*buffer.context, constant->tensor().raw(),
                        result.raw());
      }));
    }
    const int input = compiled.ports[buffer.source];
    Packing& packing = packings_[input];
    for (const auto& [known, offset] : packing.parts) {
      if (known.key == derivation.key) return {DerivedBase(input), offset};
    }
    packing.parts.emplace_back(derivation, packing.bytes);
    packing.bytes += RoundUp(derivation.bytes, Memory::kAlignment);
    return {DerivedBase(input), packing.parts.back().second};
  }

  // By buffer.
  std::vector<Place> PlaceBuffers(Shapes& s, const CompiledBody& compiled) {
    using enum Plan::Buffer::Kind;
    std::vector<Place> places;
    for (const Plan::Buffer& buffer : plan_->buffers) {
      places.push_back(
          buffer.kind == kInput      ? Place{compiled.ports[buffer.source]}
          : buffer.kind == kConstant ? Constant(buffer.constant->tensor())
          : buffer.kind == kDerived  ? Derived(s, compiled, buffer)
                                     : Place{ScratchBase(), buffer.offset});
    }
    // A weight is packed once, and anything else once for all the steps.
    for (auto& [input, packing] : packings_) {
      if (!s.is_constant(input)) {
        packing.scratch_offset = Reserve(packing.bytes);
        continue;
      }
      std::string key = "body";
      for (const auto& part : packing.parts) key += ", " + part.first.key;
      s.Derive(input, key, packing.bytes,
               std::bind_front(&Packing::Make, packing));
    }
    return places;
  }

  // Sets all that stays the same from step to step.
  void Begin(const Context& ctx, Each<AnyIn> inputs, char* memory, char** bases,
             TensorView* views) const {
    for (int i = 0; i < num_inputs_; ++i) {
      bases[i] = Mutable(inputs[i].raw());
      bases[DerivedBase(i)] = Mutable(inputs[i].derived());
    }
    bases[ScratchBase()] = memory;
    if (num_steps_ == 0) return;
    for (const auto [input, result] : updated_) {
      bases[input] = memory + results_[result].offset;
      Move(ctx, inputs[input].raw(), bases[input], inputs[input].bytes());
    }
    for (const auto& [input, packing] : packings_) {
      if (packing.scratch_offset < 0) continue;
      bases[DerivedBase(input)] = memory + packing.scratch_offset;
      packing.Make(ctx, bases[input], bases[DerivedBase(input)]);
    }
    const auto address = [&](Place place) {
      return place.base == ConstantBase() ? Mutable(constants_[place.offset])
                                          : bases[place.base] + place.offset;
    };
    std::uninitialized_copy(views_.begin(), views_.end(), views);
    for (const auto [view, place] : fixed_) views[view].data = address(place);
    for (const auto [view, place] : derived_)
      views[view].derived = address(place);
  }

  const Node* NodeOf(const Call& call) const {
    return plan_->steps[&call - calls_.data()].node;
  }

  void AddContext(const Call& call, int64_t row, Error& error) const {
    if (const Node* node = NodeOf(call))
      error.AddContext(plan_->compiled->graph().Place(*node));
    error.AddContext(fmt::format("step {}", row));
  }

  [[gnu::always_inline]] void RunCall(const Call& call, const Context& ctx,
                                      const TensorView* views, Random random,
                                      int64_t row) const {
    Operands operands = {views + call.first_input, views + call.first_output,
                         nullptr, call.num_inputs, call.num_outputs};
    if (call.is_random) [[unlikely]]
      operands.random = random.Fork(row).Fork(NodeOf(call)->random_stream);
    try {
      call.function(call.op, ctx, operands);
    } catch (Error& error) {
      AddContext(call, row, error);
      throw;
    }
  }

  void QueueStep(const Context& ctx, const TensorView* views, Random random,
                 int64_t row) const {
    for (const Call& call : calls_) {
      ctx.stream->QueuePart(
          [&] { RunCall(call, ctx, views, random, row); },
          [this, &call, row](Error& error) { AddContext(call, row, error); });
    }
  }

  const std::shared_ptr<const Plan> plan_;
  const ControlFlow& flow_;  // The operator that is prepared holds it.
  const int64_t num_steps_;
  const int num_inputs_;
  const Memory& memory_;
  int64_t bytes_ = 0;  // Of the scratch memory.

  std::vector<Carried> carried_;
  std::vector<Carried> updated_;  // Those that each step overwrites in place.
  std::vector<Row> rows_;
  std::vector<Home> results_;
  std::vector<const void*> constants_;
  std::deque<Tensor> uploaded_;
  std::map<int, Packing> packings_;  // By input.
  std::vector<TensorView> views_;    // By operand, without addresses.
  std::vector<Placed> fixed_, derived_, moving_;
  std::vector<Call> calls_;
};

namespace {

// Whether the device does all the steps, and none needs data back on the host.
bool StaysOn(const Device& device, const Plan& plan) {
  const auto is_there = [&](int operand) {
    return plan.buffers[plan.operands[operand].buffer].memory ==
           &device.memory();
  };
  return std::ranges::all_of(plan.steps, [&](const Plan::Step& step) {
    if (!step.op)
      return !is_there(step.first_input) || is_there(step.first_output);
    return step.context.device == &device;
  });
}

}  // namespace

ScanBody::ScanBody()
    : for_host_(std::make_shared<CompiledBody>()),
      for_accelerator_(std::make_shared<CompiledBody>()) {}

void ScanBody::Prepare(Shapes& s) {
  const internal::Preparation& call = internal::Preparation::Of(s);
  const ControlFlow& flow = *call.control;
  std::vector<const TensorType*> sequences;
  for (int i = flow.num_carried; i < flow.first_captured(); ++i)
    sequences.push_back(call.inputs[i].type);
  const int64_t num_steps = NumberOfSteps(flow, sequences);
  const Device& device = *call.context.device;
  CompiledBody& compiled =
      device.is_accelerator() ? *for_accelerator_ : *for_host_;
  if (!device.is_host() && !device.is_accelerator()) return s.StayOnHost();
  std::shared_ptr<const Plan> plan =
      InContext(flow.body().name, [&] { return compiled.PlanFor(s); });
  if (!plan) return;
  if (!device.is_host() && !StaysOn(device, *plan)) return s.StayOnHost();
  for (int i = 0; i < s.num_outputs(); ++i) {
    const TensorType& type = *plan->results[compiled.results[i]].type;
    if (i < flow.num_carried) {
      EnforceCarriedType(flow, i, *call.inputs[i].type, type);
      s.SetOutput(i, type.shape, type.dtype);
    } else {
      s.SetOutput(i, Shape{num_steps}.Concat(type.shape), type.dtype);
    }
  }
  double multiply_adds = 0;
  for (const Plan::Step& step : plan->steps) {
    if (!step.op) continue;
    multiply_adds += step.op->multiply_adds;
    if (step.op->checks_data) s.MayFail();
  }
  s.SetMultiplyAdds(multiply_adds * static_cast<double>(num_steps));
  if (s.will_run())
    program_ = std::make_shared<Program>(s, compiled, std::move(plan));
}

void ScanBody::Run(const Context& ctx, Random random, Each<AnyIn> inputs,
                   Each<AnyOut> outputs) const {
  if (program_) program_->Run(ctx, random, inputs, outputs);
}

}  // namespace doppio::executor
