#include "doppio/workspace/executor/session.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/random_state.h"

namespace doppio::executor {

Session::Session(std::shared_ptr<const CompiledNet> net, Workspace& workspace,
                 Workspace* home)
    : net_(std::move(net)),
      workspace_(workspace),
      home_(home ? *home : workspace) {
  for (int i = 0; i < std::ssize(net_->stages()); ++i) {
    const Stage& stage = net_->stages()[i];
    Part& part = parts_.emplace_back(Part{.last_reads = &stage.last_reads});
    if (stage.works_on_blobs()) {
      part.call = std::make_unique<BlobCall>(stage, net_->options(), workspace,
                                             own_blobs_);
    } else {
      part.stage = std::make_unique<BoundStage>(*net_, i, workspace, own_blobs_,
                                                memory_);
    }
  }
  for (const std::string& name : net_->state_before_check()) backup_.Add(name);
}

void Session::NextRandom(int64_t* seed_and_run) {
  if (!workspace_.Has(kRandomStateBlob)) workspace_.Seed(0);
  const Blob& seen = workspace_.GetBlob(kRandomStateBlob);
  DOPPIO_ENFORCE(seen.is_tensor() &&
                     seen.tensor().type() == (TensorType{DType::kInt64, {2}}),
                 "{} must be int64 [2]", kRandomStateBlob);
  Blob& own = workspace_.MutableBlob(kRandomStateBlob);
  own = seen;
  int64_t* state = own.mutable_tensor().data<int64_t>();
  seed_and_run[0] = state[0];
  seed_and_run[1] = state[1];
  state[1] = static_cast<int64_t>(static_cast<uint64_t>(state[1]) + 1);
}

void Session::DiscardUnkept() {
  if (unkept_generation_ != workspace_.generation()) [[unlikely]] {
    unkept_generation_ = workspace_.generation();
    unkept_blobs_.clear();
    for (const std::string& name : net_->unkept_names()) {
      workspace_.not_kept_.insert(name);
      const auto found = workspace_.blobs_.find(name);
      if (found != workspace_.blobs_.end()) {
        unkept_blobs_.push_back(&found->second);
      }
    }
  }
  for (Blob* blob : unkept_blobs_) blob->Discard();
}

[[gnu::always_inline]] inline bool Session::RunPart(
    Part& part, const int64_t* random, std::vector<StepProfile>* profile) {
  bool has_planned = false;
  if (part.call) {
    part.call->Run(home_, profile);
  } else {
    if (part.generation != workspace_.generation()) [[unlikely]] {
      part.stage->NoticeNewBlobs();
      part.generation = workspace_.generation();
    }
    has_planned = part.stage->Run(random, profile);
  }
  for (const Stage::Temporary& temporary : *part.last_reads) {
    Blob& blob = parts_[temporary.stage].stage->output_blob(temporary.output);
    memory_.GiveBack(std::move(blob.mutable_tensor()));
    blob.Discard();
  }
  return has_planned;
}

void Session::Run(std::vector<StepProfile>* profile) {
  if (!has_run_) [[unlikely]] {
    net_->EnforceInputsExist(workspace_);
    has_run_ = true;
  }
  int64_t random[2] = {};
  if (net_->is_random()) NextRandom(random);
  if (!backup_.empty()) backup_.Save(workspace_);
  bool has_planned = false;
  for (Part& part : parts_) {
    try {
      has_planned |= RunPart(part, random, profile);
    } catch (...) {
      if (&part - parts_.data() <= net_->last_check())
        backup_.Restore(workspace_);
      throw;
    }
  }
  // Spare tensors last as long as the plans that took them.
  if (has_planned) memory_.Age(BoundStage::kMostPlans);
  if (!net_->unkept_names().empty()) DiscardUnkept();
}

int64_t Session::arena_bytes() const {
  int64_t bytes = 0;
  for (const Part& part : parts_) {
    if (part.stage) bytes = std::max(bytes, part.stage->arena_bytes());
  }
  return bytes;
}

}  // namespace doppio::executor
