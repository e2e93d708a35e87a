#include "doppio/workspace/predictor.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <thread>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/serving/runner.h"

namespace doppio {
namespace {

using serving::Names;

// A runner in a list that only grows.
struct alignas(Memory::kAlignment) PooledRunner : serving::Runner {
  using Runner::Runner;

  std::atomic<bool> busy = false;
  std::atomic<std::thread::id> last_user;
  PooledRunner* next = nullptr;
};

struct Release {
  void operator()(PooledRunner* runner) const {
    runner->busy.store(false, std::memory_order_release);
  }
};
using BusyRunner = std::unique_ptr<PooledRunner, Release>;

void EnforceAllUsable(std::span<const Tensor> tensors, const Names& names,
                      std::string_view what) {
  DOPPIO_ENFORCE(tensors.size() == names.size(), "the {}s are [{}], got {}",
                 what, Join(names), tensors.size());
  for (size_t i = 0; i < names.size(); ++i)
    serving::EnforceUsable(tensors[i], what, names[i]);
}

}  // namespace

struct Predictor::State {
  State(const Workspace& weights, const NetDef& net,
        const PredictorOptions& options)
      : function(weights, net, options),
        runners(new PooledRunner(function)),
        runs(function.first_random_state[1]) {}
  ~State() {
    for (PooledRunner* s = runners; s;) delete std::exchange(s, s->next);
  }

  // A thread gets its last runner if it can, which has plans for its shapes.
  // There are as many as there have ever been runs at once.
  BusyRunner Acquire() {
    const std::thread::id me = std::this_thread::get_id();
    for (const bool any : {false, true}) {
      for (PooledRunner* s = runners.load(); s; s = s->next) {
        if (!any && s->last_user.load(std::memory_order_relaxed) != me)
          continue;
        if (s->busy.exchange(true, std::memory_order_acquire)) continue;
        if (any) s->last_user = me;
        return BusyRunner(s);
      }
    }
    auto* added = new PooledRunner(function);
    added->busy = true;
    added->last_user = me;
    added->next = runners;
    while (!runners.compare_exchange_weak(added->next, added)) {
    }
    return BusyRunner(added);
  }

  // `outputs` may be null.
  BusyRunner Run(std::span<const Tensor> inputs, const Tensor* outputs) {
    BusyRunner runner = Acquire();
    for (size_t i = 0; i < inputs.size(); ++i) runner->Feed(i, inputs[i]);
    for (size_t i = 0; i < function.outputs.size(); ++i)
      runner->WriteTo(i, outputs ? &outputs[i] : nullptr);
    // One counter, so that no two threads draw the same.
    if (function.is_random)
      runner->SetRandomState(
          std::array{function.first_random_state[0], runs++});
    runner->Run();
    return runner;
  }

  std::unique_ptr<Workspace> own_weights;
  const serving::Function function;
  std::atomic<PooledRunner*> runners;
  std::atomic<int64_t> runs;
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
  const serving::Function& function = state_->function;
  EnforceAllUsable(inputs, function.inputs, "input");
  EnforceAllUsable(outputs, function.outputs, "output");
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto overlaps = [&](const Tensor& t) {
      return serving::Overlap(t, outputs[i]);
    };
    DOPPIO_ENFORCE(std::ranges::none_of(inputs, overlaps) &&
                       std::ranges::none_of(outputs.first(i), overlaps),
                   "the output \"{}\" overlaps an input or another output",
                   function.outputs[i]);
  }
  const BusyRunner runner = state_->Run(inputs, outputs.data());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& result = runner->Result(i);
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
  EnforceAllUsable(inputs, state_->function.inputs, "input");
  return state_->Run(inputs, nullptr)->TakeResults();
}

}  // namespace doppio
