// What the executor relies on an operator to do, and not to do. Run is first
// called directly, on guarded memory, so that a fault here harms nothing.

#include <algorithm>
#include <cstring>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/preparation.h"
#include "doppio/core/internal/random_state.h"
#include "doppio/core/shapes.h"
#include "doppio/workspace/check/trial.h"

namespace doppio::check {
namespace {

// As floats the first is NaN and the second about 1e13 or 1e103. The second is
// no valid bool either.
constexpr unsigned char kPoisons[] = {0xff, 0x55};

// A tensor full of poison between two stretches of it, and aligned for no more
// than its elements.
class Guarded {
 public:
  Guarded(const TensorType& type, unsigned char poison)
      : type_(type),
        poison_(poison),
        start_(kGuard + SizeOf(type.dtype)),
        bytes_(start_ + type.bytes() + kGuard, poison) {}

  void Put(const Tensor& tensor) {
    std::copy_n(static_cast<const unsigned char*>(tensor.raw()), tensor.bytes(),
                bytes_.begin() + start_);
  }
  Tensor Get() const {
    Tensor tensor(type_.dtype, type_.shape);
    std::memcpy(tensor.raw(), &bytes_[start_], tensor.bytes());
    return tensor;
  }
  void* data() { return &bytes_[start_]; }

  void ExpectIntact(const std::string& name) const {
    const int64_t end = start_ + type_.bytes();
    for (const int64_t from : {start_ - kGuard, end}) {
      const unsigned char* guard = &bytes_[from];
      if (guard[0] == poison_ && !std::memcmp(guard, guard + 1, kGuard - 1)) {
        continue;
      }
      int64_t at = from;
      while (bytes_[at] == poison_) ++at;
      const int64_t size = SizeOf(type_.dtype);
      Fail("it writes out of bounds: element {} of {}, which has {}",
           at / size - start_ / size, name, type_.shape.size());
    }
  }

 private:
  static constexpr int64_t kGuard = 4096;

  TensorType type_;
  unsigned char poison_;
  int64_t start_;
  std::vector<unsigned char> bytes_;
};

// The first element in which two tensors of one type differ, for a message.
struct Difference {
  Difference(const std::string& name, const Tensor& a, const Tensor& b) {
    const auto* bytes = static_cast<const char*>(a.raw());
    const auto* first = std::mismatch(bytes, bytes + a.bytes(),
                                      static_cast<const char*>(b.raw()))
                            .first;
    const int64_t i = (first - bytes) * PartsOf(a.dtype()) / SizeOf(a.dtype());
    element = ElementName(name, a.type(), i);
    if (a.dtype() == DType::kBool) return;  // Poison is no bool.
    values = fmt::format(" ({}, then {})", ToReals(a)[i], ToReals(b)[i]);
  }

  std::string element, values;
};

using internal::Preparation;
using Aliases = std::vector<std::pair<int, int>>;  // Input and output ports.

// An operator prepared for a trial's inputs, without a net.
class DirectCall {
 public:
  DirectCall(const Trial& trial, const Context& context)
      : trial_(trial),
        object_(trial.kind->Create(trial.args)),
        call_{trial.kind, context, true, Inputs(trial), Outputs(trial)} {
    call_.Run(object_.get());
    for (size_t i = 0; i < trial.output_at.size(); ++i) {
      DOPPIO_ENFORCE(trial.output_at[i] < 0 || call_.outputs[i].set,
                     "Prepare gives {} no shape", OutputName(i));
    }
  }

  const Preparation& preparation() const { return call_; }

  // Fails if it touches what it must not.
  Tensors Run(unsigned char poison, const Aliases& aliases = {}) const {
    const Schema& schema = trial_.kind->schema;
    const Subject& subject = trial_.subject;
    const size_t num_inputs = trial_.input_at.size();
    const size_t num_outputs = trial_.output_at.size();
    std::vector<std::optional<Guarded>> inputs(num_inputs);
    std::vector<std::optional<Guarded>> outputs(num_outputs);
    std::vector<TensorView> in(std::max(num_inputs, schema.inputs.size()));
    std::vector<TensorView> out(std::max(num_outputs, schema.outputs.size()));
    for (size_t i = 0; i < num_inputs; ++i) {
      if (trial_.input_at[i] < 0) continue;
      const Tensor& input = subject.inputs[trial_.input_at[i]];
      inputs[i].emplace(input.type(), poison);
      if (!schema.input(i).Is(kShapeOnly)) inputs[i]->Put(input);
      in[i] = {inputs[i]->data(), &input.type(), true};
    }
    bool needed = schema.has_effects;
    for (size_t i = 0; i < num_outputs; ++i) {
      const Preparation::Output& output = call_.outputs[i];
      if (!output.set || output.view_of >= 0 || output.value) continue;
      outputs[i].emplace(output.type, poison);
      out[i] = {outputs[i]->data(), &output.type, true};
      needed = true;
    }
    for (const auto& [input, output] : aliases) {
      outputs[output]->Put(inputs[input]->Get());
      in[input].data = out[output].data;
    }
    if (needed) {
      DOPPIO_ENFORCE(call_.overload, "it has no Run to write its outputs");
      call_.overload->call(
          object_.get(), call_.context,
          {in.data(), out.data(), nullptr, static_cast<int>(num_inputs),
           static_cast<int>(num_outputs), RandomFor(0, 0, 0)});
    }
    for (size_t i = 0; i < num_inputs; ++i) {
      if (!inputs[i]) continue;
      const std::string& name = subject.input_names[trial_.input_at[i]];
      const Tensor& before = subject.inputs[trial_.input_at[i]];
      inputs[i]->ExpectIntact(name);
      if (schema.input(i).Is(kShapeOnly) || inputs[i]->Get() == before)
        continue;
      const Difference change(name, before, inputs[i]->Get());
      Fail("it changes its input {}{}", change.element, change.values);
    }
    Tensors results;
    for (size_t i = 0; i < num_outputs; ++i) {
      if (outputs[i]) outputs[i]->ExpectIntact(OutputName(i));
      if (trial_.output_at[i] < 0) continue;
      const Preparation::Output& output = call_.outputs[i];
      results.push_back(outputs[i] ? outputs[i]->Get()
                        : output.value
                            ? *output.value
                            : subject.inputs[trial_.input_at[output.view_of]]);
      results.back().Reshape(output.type.shape);
    }
    return results;
  }

  // The pairs that the executor could let share memory: each alone, then as
  // many together as can be.
  std::vector<Aliases> InPlace() const {
    std::vector<Aliases> choices;
    Aliases together;
    for (const auto& [input, output] : call_.in_place) {
      if (input >= std::ssize(call_.inputs) || !call_.inputs[input].type ||
          output >= std::ssize(call_.outputs) ||
          !call_.outputs[output].wanted) {
        continue;
      }
      const TensorType& type = *call_.inputs[input].type;
      const Preparation::Output& result = call_.outputs[output];
      if (result.view_of >= 0 || result.value ||
          result.type.dtype != type.dtype ||
          result.type.shape.size() != type.shape.size()) {
        continue;
      }
      const std::pair pair = {input, output};
      choices.push_back({pair});
      if (std::ranges::none_of(together, [&](const auto& other) {
            return other.first == pair.first || other.second == pair.second;
          })) {
        together.push_back(pair);
      }
    }
    if (together.size() > 1) choices.push_back(together);
    return choices;
  }

  // The pair of AllowAppend, if it applies. Fails unless the output, among the
  // `results` of a run, begins with the input.
  Aliases Appended(const Tensors& results) const {
    if (!call_.appends) return {};
    const auto [i, o] = *call_.appends;
    if (i >= std::ssize(trial_.input_at) || trial_.input_at[i] < 0 ||
        o >= std::ssize(trial_.output_at) || trial_.output_at[o] < 0 ||
        call_.outputs[o].view_of >= 0 || call_.outputs[o].value) {
      return {};
    }
    const Tensor &input = trial_.subject.inputs[trial_.input_at[i]],
                 &output = results[trial_.output_at[o]];
    DOPPIO_ENFORCE(
        input.dtype() == output.dtype() && input.size() <= output.size() &&
            input == Tensor::Borrow(input.dtype(), input.shape(),
                                    const_cast<void*>(output.raw())),
        "it allows appending, but {} does not begin with {}", OutputName(o),
        trial_.subject.input_names[trial_.input_at[i]]);
    return {{i, o}};
  }

 private:
  static std::vector<Preparation::Input> Inputs(const Trial& trial) {
    std::vector<Preparation::Input> inputs(trial.input_at.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (trial.input_at[i] < 0) continue;
      const Tensor& input = trial.subject.inputs[trial.input_at[i]];
      const bool known = trial.kind->schema.input(i).Is(kValue);
      inputs[i] = {&input.type(), known ? &input : nullptr};
    }
    return inputs;
  }

  static std::vector<Preparation::Output> Outputs(const Trial& trial) {
    std::vector<Preparation::Output> outputs(trial.output_at.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i].wanted = trial.output_at[i] >= 0 ||
                          !trial.kind->schema.output(i).Is(kOptional);
    }
    return outputs;
  }

  const std::string& OutputName(size_t port) const {
    const int at = trial_.output_at[port];
    return at < 0 ? trial_.kind->schema.output(port).name
                  : trial_.subject.output_names[at];
  }

  const Trial& trial_;
  OperatorObject object_;
  Preparation call_;
};

void ExpectShapeRule(const Trial& trial) {
  const DirectCall call(trial, Context());
  if (!trial.has_reference()) return;
  const Tensors expected = ReferenceOf(trial)(trial.subject.inputs);
  for (size_t i = 0; i < trial.output_at.size(); ++i) {
    const int at = trial.output_at[i];
    if (at < 0 || at >= std::ssize(expected)) continue;
    const Shape& shape = call.preparation().outputs[i].type.shape;
    DOPPIO_ENFORCE(shape == expected[at].shape(),
                   "the shape rule makes {} {}, but the reference makes it {}",
                   trial.subject.output_names[at], shape, expected[at].shape());
  }
}

void ExpectTidyRun(const Trial& trial, const Context& context) {
  const Subject& subject = trial.subject;
  const DirectCall call(trial, context);
  const Tensors first = call.Run(kPoisons[0]), second = call.Run(kPoisons[1]);
  for (size_t i = 0; i < first.size(); ++i) {
    if (first[i] == second[i]) continue;
    const Difference change(subject.output_names[i], first[i], second[i]);
    Fail("{} is not written, or depends on memory that is no input{}",
         change.element, change.values);
  }
  std::vector<Aliases> choices = call.InPlace();
  if (const Aliases pair = call.Appended(first); !pair.empty())
    choices.push_back(pair);
  for (const Aliases& aliases : choices) {
    InContext("in place", [&] {
      ComparerOf(subject).Expect(call.Run(kPoisons[0], aliases), first,
                                 "the run out of place");
    });
  }
}

void ExpectRefusal(const Trial& trial, const Setting& setting) {
  try {
    Run(trial.subject, setting);
  } catch (const Error& error) {
    const std::string message = error.what();
    DOPPIO_ENFORCE(message.find(trial.refusal) != std::string::npos,
                   "it should be refused with \"{}\", but the message is: {}",
                   trial.refusal, message);
    return;
  }
  Fail("it should be refused with \"{}\", but it runs", trial.refusal);
}

// Other inputs, also as weights that may have been packed, leave no trace.
void ExpectSecondRun(const Trial& trial, const Tensors& expected) {
  const Subject& subject = trial.subject;
  for (const int first_parameter : {-1, 1}) {
    if (first_parameter >= std::ssize(subject.inputs)) continue;
    const Function run = Runner(subject, {nullptr, 1, true, first_parameter});
    run(trial.other_inputs.empty() ? subject.inputs : trial.other_inputs);
    InContext("in a second run", [&] {
      ComparerOf(subject).Expect(run(subject.inputs), expected, "a first run");
    });
  }
}

void ExpectEachOutputAlone(const Subject& subject, const Tensors& expected) {
  if (expected.size() < 2) return;
  Comparer comparer = ComparerOf(subject);
  Subject alone = subject;
  for (size_t i = 0; i < expected.size(); ++i) {
    alone.output_names = {subject.output_names[i]};
    InContext(fmt::format("with only {} wanted", alone.output_names[0]), [&] {
      comparer.ExpectOutput(i, Run(alone)[0], expected[i], "the whole run");
    });
  }
}

}  // namespace

void CheckContract(const Trial& trial, const CheckOptions& options,
                   Tally& tally) {
  ++tally.cases;
  if (!trial.refusal.empty()) {
    ExpectRefusal(trial, {});
    // Their kernels find bad data by other means.
    for (const Device* device : options.devices) {
      if (!device->is_accelerator()) continue;
      InContext(Setting{device}.ToString(),
                [&] { ExpectRefusal(trial, {device}); });
    }
    return;
  }
  // Making the net checks the ports, which a direct call takes for granted.
  const Function run = Runner(trial.subject);
  // A body exists only within a net.
  if (trial.kind->prepare && !trial.kind->schema.has_regions) {
    ExpectShapeRule(trial);
    for (const Device* device : options.devices) {
      if (!device->is_host() || device == &GeneratedCDevice()) continue;
      const bool shares =
          device == options.devices[0] || device->always_threads;
      const int threads = shares ? options.threads : 1;
      InContext(Setting{device, threads}.ToString(),
                [&] { ExpectTidyRun(trial, {device, threads}); });
    }
  }
  const Tensors outputs = run(trial.subject.inputs);
  CheckTraits(trial, outputs);
  ExpectSecondRun(trial, outputs);
  ExpectEachOutputAlone(trial.subject, outputs);
}

}  // namespace doppio::check
