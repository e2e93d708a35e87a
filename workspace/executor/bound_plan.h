#ifndef DOPPIO_WORKSPACE_EXECUTOR_BOUND_PLAN_H_
#define DOPPIO_WORKSPACE_EXECUTOR_BOUND_PLAN_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/workspace/executor/plan.h"
#include "doppio/workspace/executor/session_memory.h"
#include "doppio/workspace/net.h"

namespace doppio::executor {

class StreamRunner;

// A plan with an address for each of its buffers. It belongs to one session,
// and once made it allocates nothing.
class BoundPlan {
 public:
  // A step, with all that its call takes.
  struct Call {
    void (*function)(const void* op, const Context&, const Operands&);
    const void* op;
    Context context;
    Operands operands;
  };

  explicit BoundPlan(std::unique_ptr<const Plan> plan);
  ~BoundPlan();
  BoundPlan(const BoundPlan&) = delete;
  BoundPlan& operator=(const BoundPlan&) = delete;

  const Plan& plan() const { return *plan_; }
  const void* address(int buffer) const { return bindings_[buffer].address; }

  // Each of these three must have been called for all that it covers before a
  // run, and again after that has moved or changed.
  void BindInput(int input, const Blob& blob) {
    if (bindings_[input].last_use != Plan::kNone)
      Bind(input, blob.tensor().raw());
    if (bindings_[input].next_derived != Plan::kNone) BindDerived(input, blob);
  }
  // Spares BindInput its search for the forms that derive from an input, where
  // a plan for the same blobs has them. A decoder makes a plan for each token.
  void TakeDerived(const BoundPlan& other);
  void BindArenas(SessionMemory& memory) {
    if (generation_ != memory.generation()) [[unlikely]]
      MoveInto(memory);
  }
  void Bind(int buffer, const void* address) {
    Binding& binding = bindings_[buffer];
    if (binding.address == address) return;
    binding.address = address;
    for (int use = binding.last_use; use != Plan::kNone;
         use = uses_[use].previous)
      *uses_[use].pointer = address;
  }

  // `random` is the seed and the run. With `profile`, times each step.
  [[gnu::always_inline]] void Run(const int64_t* random,
                                  std::vector<StepProfile>* profile) {
    if (!random_steps_.empty()) BindRandom(random);
    if (profile) [[unlikely]] {
      Profile(*profile);
    } else if (runner_) [[unlikely]] {
      RunOnStream();
    } else {
      RunCalls(calls_);
    }
  }

 private:
  friend class StreamRunner;

  struct Binding {
    const void* address = nullptr;
    int last_use = Plan::kNone;
    // A blob's buffer and those that derive from it are a list.
    int next_derived = Plan::kNone;
    uint64_t derived_version = 0;  // Of the blob, when they were bound.
  };
  struct Use {
    const void** pointer;
    int previous;
  };

  void AddUse(int buffer, const void** pointer);
  Call CallOf(const Plan::Step& step) const;
  void BindDerived(int source, const Blob& blob);
  void MoveInto(SessionMemory& memory);
  // Adds the place of the step's node to an error.
  void AddContext(size_t step, Error& error) const;
  void BindRandom(const int64_t* random);
  [[gnu::always_inline]] void RunCalls(std::span<const Call> calls) const {
    for (const Call& call : calls) {
      try {
        call.function(call.op, call.context, call.operands);
      } catch (Error& error) {
        AddContext(&call - calls_.data(), error);
        throw;
      }
    }
  }
  void RunOnStream();
  void Profile(std::vector<StepProfile>& profile);

  std::unique_ptr<const Plan> plan_;
  std::vector<Call> calls_;        // By step.
  std::vector<TensorView> views_;  // By operand.
  std::vector<Binding> bindings_;  // By buffer.
  std::vector<Use> uses_;
  std::vector<int> random_steps_;
  uint64_t generation_ = 0;               // Of the arenas.
  std::unique_ptr<StreamRunner> runner_;  // If it uses an accelerator.
};

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_BOUND_PLAN_H_
