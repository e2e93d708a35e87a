#ifndef DOPPIO_WORKSPACE_EXECUTOR_BOUND_STAGE_H_
#define DOPPIO_WORKSPACE_EXECUTOR_BOUND_STAGE_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "doppio/workspace/executor/bound_plan.h"
#include "doppio/workspace/executor/compiled_net.h"

namespace doppio::executor {

// A stage within one session: the blobs of its inputs and outputs, and its
// plans for the shapes that it has seen lately.
class BoundStage {
 public:
  static constexpr int kMostPlans = 16;

  // All must outlive it. It adds to `own_blobs` those that it writes.
  BoundStage(const CompiledNet& net, int index, Workspace& workspace,
             std::deque<Blob>& own_blobs, SessionMemory& memory);

  // Says that names may have come to mean other blobs.
  void NoticeNewBlobs();

  // `random` is the seed and the run. Returns whether it had to make a plan.
  bool Run(const int64_t* random, std::vector<StepProfile>* profile);

  // Once the stage has run.
  Blob& output_blob(size_t i) const { return *outputs_[i].blob; }
  int64_t arena_bytes() const;

 private:
  static constexpr uint64_t kUnbound = ~uint64_t{0};

  struct Output {
    Blob* blob = nullptr;
    // When the current plan was bound to it. Some are bound for each run.
    uint64_t version = kUnbound;
  };

  const std::string& NameOf(Value value) const {
    return stage_.graph.names[value.id];
  }
  // Follows the changes in the inputs, or returns false if the current plan
  // does not suit them.
  bool FollowInputs();
  [[gnu::noinline]] bool ChangePlan();
  void FindBlobs();
  bool Suits(const Plan& plan) const;
  std::string ReasonForNewPlan() const;
  bool HasNewWeights(const Plan& plan) const;
  void ForgetOldestPlan();
  void MakeRoomForPlan();
  void BindOutputs();
  [[gnu::noinline]] void BindOutput(size_t i);
  // If it can, gives the output the buffer of the input that it extends.
  bool BindAsExtension(size_t i);
  void ReplaceState() const;

  const CompiledNet& net_;
  const int index_;
  const Stage& stage_;
  Workspace& workspace_;
  SessionMemory& memory_;
  std::vector<const Blob*> inputs_;
  std::vector<uint64_t> versions_;  // Of the inputs, when they were last bound.
  std::vector<Output> outputs_;
  bool has_blobs_ = false;
  // Whichever was last used comes first.
  std::vector<std::unique_ptr<BoundPlan>> plans_;
  BoundPlan* current_ = nullptr;  // That one, if it is bound.
  bool replaces_state_ = false;   // After its steps.
};

// A repeated run is inline down to its steps. Each call that saves registers
// shows in a net of 25 ns.

[[gnu::always_inline]] inline bool BoundStage::FollowInputs() {
  const Plan& plan = current_->plan();
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    const Blob& blob = *inputs_[i];
    if (blob.version() == versions_[i]) continue;
    if (!Holds(plan.assumptions[i], stage_.inputs[i], blob)) return false;
    current_->BindInput(i, blob);
    versions_[i] = blob.version();
  }
  return true;
}

[[gnu::always_inline]] inline void BoundStage::BindOutputs() {
  for (Output& output : outputs_) {
    if (output.blob->version() != output.version) [[unlikely]] {
      BindOutput(&output - outputs_.data());
    } else {
      output.blob->mutable_tensor();  // Raises its version.
      output.version = output.blob->version();
    }
  }
}

[[gnu::always_inline]] inline bool BoundStage::Run(
    const int64_t* random, std::vector<StepProfile>* profile) {
  bool has_planned = false;
  if (!current_ || !FollowInputs()) [[unlikely]]
    has_planned = ChangePlan();
  current_->BindArenas(memory_);
  BindOutputs();
  current_->Run(random, profile);
  if (replaces_state_) ReplaceState();
  return has_planned;
}

}  // namespace doppio::executor

#endif  // DOPPIO_WORKSPACE_EXECUTOR_BOUND_STAGE_H_
