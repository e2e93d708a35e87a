#include "doppio/workspace/executor/bound_stage.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/log.h"
#include "doppio/core/sys/page_heap.h"

namespace doppio::executor {
namespace {

bool ComesAfterSteps(const Plan::Result& result) {
  return result.route == Plan::Result::Route::kDeferred ||
         result.route == Plan::Result::Route::kAppended;
}

}  // namespace

BoundStage::BoundStage(const CompiledNet& net, int index, Workspace& workspace,
                       std::deque<Blob>& own_blobs, SessionMemory& memory)
    : net_(net),
      index_(index),
      stage_(net.stages()[index]),
      workspace_(workspace),
      memory_(memory),
      inputs_(stage_.inputs.size()),
      versions_(inputs_.size()),
      outputs_(stage_.outputs.size()) {
  const auto own = [&](int number) -> Blob* {
    if (number == Stage::kByName) return nullptr;
    while (std::ssize(own_blobs) <= number) own_blobs.emplace_back();
    return &own_blobs[number];
  };
  for (size_t i = 0; i < inputs_.size(); ++i)
    inputs_[i] = own(stage_.inputs[i].own_blob);
  for (size_t i = 0; i < outputs_.size(); ++i)
    outputs_[i].blob = own(stage_.outputs[i].own_blob);
}

int64_t BoundStage::arena_bytes() const {
  if (!current_) return 0;
  int64_t total = 0;
  for (const auto& [memory, bytes] : current_->plan().arena_bytes)
    total += bytes;
  return total;
}

void BoundStage::NoticeNewBlobs() {
  for (size_t i = 0; i < inputs_.size() && has_blobs_; ++i) {
    const Stage::Input& input = stage_.inputs[i];
    has_blobs_ = input.own_blob != Stage::kByName ||
                 inputs_[i] == workspace_.FindBlob(NameOf(input.value));
  }
  if (!has_blobs_) current_ = nullptr;
}

void BoundStage::FindBlobs() {
  has_blobs_ = false;
  while (!plans_.empty()) ForgetOldestPlan();
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const std::string& name = NameOf(stage_.inputs[i].value);
    if (stage_.inputs[i].own_blob == Stage::kByName)
      inputs_[i] = &workspace_.GetBlob(name);
    DOPPIO_ENFORCE(inputs_[i]->is_tensor() || !name.empty(),
                   ErrorCode::kNotFound,
                   "it reads a blob that an If or a While has left unwritten");
    DOPPIO_ENFORCE(inputs_[i]->is_tensor(), "the blob \"{}\" holds no tensor",
                   name);
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Stage::Output& output = stage_.outputs[i];
    Blob*& blob = outputs_[i].blob;
    if (!blob) blob = &workspace_.MutableBlob(NameOf(output.value));
    if (output.replaces < 0) continue;
    // State that is the parent's becomes this workspace's own.
    *blob = *inputs_[output.replaces];
    inputs_[output.replaces] = blob;
  }
  has_blobs_ = true;
}

bool BoundStage::Suits(const Plan& plan) const {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!Holds(plan.assumptions[i], stage_.inputs[i], *inputs_[i]))
      return false;
  }
  return true;
}

std::string BoundStage::ReasonForNewPlan() const {
  if (plans_.empty()) return "it has not run on these blobs yet";
  const Plan& plan = plans_.front()->plan();
  size_t i = 0;
  while (Holds(plan.assumptions[i], stage_.inputs[i], *inputs_[i])) ++i;
  const Assumption& assumed = plan.assumptions[i];
  const Blob& blob = *inputs_[i];
  const std::string& name = NameOf(stage_.inputs[i].value);
  const std::string what =
      name.empty() ? "an earlier stage's value" : fmt::format("\"{}\"", name);
  if (blob.type() != *assumed.type)
    return fmt::format("{} has changed from {} to {}", what,
                       assumed.type->ToString(), blob.type().ToString());
  if (&blob.memory() != assumed.memory)
    return what + " is in another device's memory now";
  if (stage_.inputs[i].is_read_only &&
      inputs_[i]->is_parameter() != (assumed.weight != nullptr))
    return what +
           (assumed.weight ? " is no parameter now" : " is a parameter now");
  return what +
         " has new values, on which a shape or a folded constant depends";
}

void BoundStage::ForgetOldestPlan() {
  memory_.plan_bytes -= plans_.back()->plan().bytes();
  plans_.pop_back();
}

bool BoundStage::HasNewWeights(const Plan& plan) const {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Assumption& assumed = plan.assumptions[i];
    if (assumed.version != 0 && assumed.version != inputs_[i]->version())
      return true;
  }
  return false;
}

void BoundStage::MakeRoomForPlan() {
  // Old weights never come back, and their folded forms are large.
  if (!plans_.empty() && HasNewWeights(plans_.front()->plan())) {
    while (!plans_.empty()) ForgetOldestPlan();
  }
  // Two plans are always kept, as for an epoch's batches and its last one. More
  // are not if they are large, or each has a stream of its own.
  constexpr int64_t kMostBytes = 32 << 20;
  while (plans_.size() > 1 &&
         (plans_.size() >= kMostPlans || memory_.plan_bytes > kMostBytes ||
          !plans_.back()->plan().accelerators.empty())) {
    ForgetOldestPlan();
  }
}

bool BoundStage::ChangePlan() {
  current_ = nullptr;
  if (!has_blobs_ || !std::ranges::all_of(inputs_, &Blob::is_tensor))
    FindBlobs();
  const auto found = std::ranges::find_if(
      plans_, [&](const auto& bound) { return Suits(bound->plan()); });
  const bool is_new = found == plans_.end();
  // Each packed weight takes the pages that the one before it has left.
  std::optional<WeightMemoryScope> packing;
  if (is_new) {
    packing.emplace();
    DOPPIO_LOG("planning the stage that starts at {}: {}",
               stage_.graph.Place(stage_.graph.nodes[0]), ReasonForNewPlan());
    MakeRoomForPlan();
    plans_.insert(plans_.begin(),
                  std::make_unique<BoundPlan>(net_.PlanFor(index_, inputs_)));
    memory_.plan_bytes += plans_.front()->plan().bytes();
    if (plans_.size() > 1) plans_[0]->TakeDerived(*plans_[1]);
  } else {
    std::rotate(plans_.begin(), found, found + 1);
  }
  BoundPlan& bound = *plans_.front();
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    bound.BindInput(i, *inputs_[i]);
    versions_[i] = inputs_[i]->version();
  }
  for (Output& output : outputs_) output.version = kUnbound;
  replaces_state_ = std::ranges::any_of(bound.plan().results, ComesAfterSteps);
  current_ = &bound;
  return is_new;
}

void BoundStage::BindOutput(size_t i) {
  Output& output = outputs_[i];
  const Plan& plan = current_->plan();
  const Plan::Result& result = plan.results[i];
  output.version = kUnbound;  // In case there is no room.
  if (result.route == Plan::Result::Route::kDeferred) return;
  if (result.extends != Plan::kNone && BindAsExtension(i)) return;
  Tensor& tensor = output.blob->mutable_tensor();
  if (result.route == Plan::Result::Route::kDirect) {
    const Memory& memory = *plan.buffers[result.buffer].memory;
    if (stage_.outputs[i].is_temporary) {
      tensor = memory_.Take(*result.type, memory);
    } else {
      tensor.Reset(*result.type, memory);
    }
    current_->Bind(result.buffer, tensor.raw());
  }
  output.version = output.blob->version();
}

bool BoundStage::BindAsExtension(size_t i) {
  const Plan::Result& result = current_->plan().results[i];
  const Blob& input = *inputs_[result.extends];
  Blob& output = *outputs_[i].blob;
  const auto extends = [&](Carry& carry) {
    return &carry.next() == &output && carry.Extend(input, *result.type);
  };
  if (result.route == Plan::Result::Route::kAppended) {
    output.mutable_tensor().Reserve(result.type->bytes());
  } else if (std::ranges::none_of(memory_.carries, extends)) {
    return false;
  }
  current_->BindInput(result.extends, input);  // It may have moved.
  current_->Bind(result.buffer, input.tensor().raw());
  return true;
}

void BoundStage::ReplaceState() const {
  const Plan& plan = current_->plan();
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Plan::Result& result = plan.results[i];
    if (!ComesAfterSteps(result)) continue;
    const Memory& memory = *plan.buffers[result.buffer].memory;
    Tensor& tensor = outputs_[i].blob->mutable_tensor();
    tensor.Reset(*result.type, memory);
    if (result.route == Plan::Result::Route::kAppended) continue;
    CopyBytes(memory, current_->address(result.buffer), memory, tensor.raw(),
              tensor.bytes());
  }
}

}  // namespace doppio::executor
