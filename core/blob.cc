#include "doppio/core/blob.h"

#include "doppio/core/sys/fork_guard.h"

namespace doppio {

Blob& Blob::operator=(const Blob& other) {
  if (this == &other) return *this;
  if (other.is_tensor_) {
    mutable_tensor() = other.tensor_;
  } else {
    Clear();
    object_ = other.object_;
  }
  return *this;
}

void Blob::Clear() {
  ++version_;
  is_tensor_ = false;
  tensor_ = Tensor();
  object_.reset();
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
