#include "doppio/core/blob.h"

#include "doppio/core/sys/fork_guard.h"

namespace doppio {

struct Blob::Droppable {
  // These two need the lock.
  void Restore(Tensor& tensor) {
    if (!is_dropped) return;
    Tensor restored(type.dtype, type.shape);
    restore(restored.raw());
    tensor = std::move(restored);
    is_dropped = false;
  }
  void DropIfUnused(Tensor& tensor) {
    if (!restore || loans > 0) return;
    tensor = Tensor();
    is_dropped = true;
  }

  TensorType type;
  std::mutex mutex;
  std::function<void(void*)> restore;
  int loans = 0;
  bool is_dropped = false;
};

Blob& Blob::operator=(const Blob& other) {
  if (this == &other) return *this;
  if (other.is_tensor_) {
    const Loan loan(other);
    if (may_drop()) Clear();
    mutable_tensor() = loan.tensor();
  } else {
    Clear();
    object_ = other.object_;
  }
  return *this;
}

void Blob::Clear() {
  ++version_;
  is_tensor_ = false;
  may_drop_ = false;
  droppable_.reset();
  tensor_ = Tensor();
  object_.reset();
}

void Blob::SetDroppable(Tensor tensor) {
  // Dropping a small tensor saves less than it costs.
  constexpr int64_t kLeastBytes = 4 << 10;
  std::shared_ptr<Droppable> droppable;
  if (tensor.owns_elements() && &tensor.memory() == &HostMemory() &&
      tensor.bytes() >= kLeastBytes) {
    droppable = std::make_shared<Droppable>();
    droppable->type = tensor.type();
  }
  Clear();
  mutable_tensor() = std::move(tensor);
  droppable_ = std::move(droppable);
  may_drop_ = droppable_ != nullptr;
}

const TensorType& Blob::droppable_type() const { return droppable_->type; }

void Blob::Pin() const {
  const ForkGuard guard;
  const std::lock_guard lock(droppable_->mutex);
  droppable_->Restore(tensor_);
  droppable_->restore = nullptr;
  may_drop_ = false;
}

void Blob::Drop(
    std::function<void(void*)> restore,
    const std::function<void(const Tensor&, bool)>& last_read) const {
  const ForkGuard guard;
  std::unique_lock<std::mutex> lock;
  if (may_drop()) lock = std::unique_lock(droppable_->mutex);
  // Another thread may have pinned it meanwhile.
  const bool drops = may_drop();
  if (last_read) {
    if (drops) droppable_->Restore(tensor_);
    last_read(tensor_, drops && droppable_->loans == 0);
  }
  if (!drops) return;
  droppable_->restore = std::move(restore);
  droppable_->DropIfUnused(tensor_);
}

Blob::Loan::Loan(const Blob& blob) : blob_(blob) {
  DOPPIO_ENFORCE(blob.is_tensor_, "the blob holds no tensor");
  if (!blob.may_drop()) return;
  const ForkGuard guard;
  const std::lock_guard lock(blob.droppable_->mutex);
  blob.droppable_->Restore(blob.tensor_);
  ++blob.droppable_->loans;
  is_counted_ = true;
}

Blob::Loan::~Loan() {
  if (!is_counted_) return;
  const ForkGuard guard;
  const std::lock_guard lock(blob_.droppable_->mutex);
  --blob_.droppable_->loans;
  blob_.droppable_->DropIfUnused(blob_.tensor_);
}

const Tensor& Blob::Derived(const std::string& key,
                            const std::function<void(Tensor&)>& make) const {
  const ForkGuard guard;
  const std::lock_guard lock(derived_mutex_);
  Cached& cached = derived_[key];
  if (cached.version != version_) {
    make(cached.tensor);
    cached.version = version_;
  }
  return cached.tensor;
}

}  // namespace doppio
