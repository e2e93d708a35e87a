#ifndef DOPPIO_CORE_BLOB_H_
#define DOPPIO_CORE_BLOB_H_

#include <any>
#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/export.h"
#include "doppio/core/tensor.h"

namespace doppio {

// A tensor, some other object, or nothing. Const methods are safe from several
// threads while nobody changes the blob.
class DOPPIO_EXPORT Blob {
 public:
  Blob() = default;
  // Copies the content. Objects are shared pointers, so a copy shares them.
  Blob& operator=(const Blob& other);

  bool empty() const { return !is_tensor_ && !object_.has_value(); }
  bool is_tensor() const { return is_tensor_; }

  // Throws unless it holds a tensor. The elements then stay where they are
  // until the blob changes.
  const Tensor& tensor() const {
    DOPPIO_ENFORCE(is_tensor_, "the blob holds no tensor");
    if (may_drop()) [[unlikely]]
      Pin();
    return tensor_;
  }
  // Of the tensor that it holds. They leave dropped elements dropped.
  const TensorType& type() const {
    return may_drop() ? droppable_type() : tensor_.type();
  }
  const Memory& memory() const {
    return may_drop() ? HostMemory() : tensor_.memory();
  }
  // Makes it hold a tensor, and raises the version. Ask again for each change:
  // one made through a reference kept over a run may go unnoticed.
  Tensor& mutable_tensor() {
    if (may_drop()) [[unlikely]]
      Pin();
    ++version_;
    if (!is_tensor_) [[unlikely]] {
      object_.reset();
      is_tensor_ = true;
    }
    return tensor_;
  }

  // Null unless it holds a T.
  template <class T>
  T* object() const {
    const auto* held = std::any_cast<std::shared_ptr<T>>(&object_);
    return held ? held->get() : nullptr;
  }
  template <class T>
  void SetObject(std::shared_ptr<T> object) {
    Clear();
    object_ = std::move(object);
  }
  void Clear();
  // Makes it hold no tensor, but keeps the buffer for the next one.
  void Discard() {
    if (may_drop()) [[unlikely]]
      Clear();
    ++version_;
    is_tensor_ = false;
  }

  // Rises with every change.
  uint64_t version() const { return version_; }

  // Weights seldom change, so that packing them once pays. They still may.
  bool is_parameter() const { return is_parameter_; }
  void set_is_parameter(bool is_parameter) { is_parameter_ = is_parameter; }

  // Something computed from the tensor, such as a packed form. `make` is called
  // only if the blob has changed since `key` was last asked for, and gets the
  // stale result to overwrite. The result lives as long as the blob.
  const Tensor& Derived(const std::string& key,
                        const std::function<void(Tensor&)>& make) const;

  // Takes over weights, whose elements may be dropped in favour of another form
  // for as long as nobody has asked for tensor() or mutable_tensor().
  void SetDroppable(Tensor tensor);
  // Frees the elements if it may. `restore` writes them again when they are
  // needed, and is kept until then, or until the blob changes.
  // `last_read`, if given, gets the tensor before that. It is told whether the
  // elements will be freed at once, and may then destroy them as it goes.
  void Drop(std::function<void(void* elements)> restore,
            const std::function<void(const Tensor&, bool is_freed)>& last_read =
                nullptr) const;

  // The tensor for a while, after which it may be dropped again.
  class DOPPIO_EXPORT Loan {
   public:
    explicit Loan(const Blob& blob);
    ~Loan();
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;

    const Tensor& tensor() const { return blob_.tensor_; }

   private:
    const Blob& blob_;
    bool is_counted_ = false;
  };

 private:
  struct Droppable;
  struct Cached {
    uint64_t version = 0;
    Tensor tensor;
  };

  bool may_drop() const { return may_drop_.load(std::memory_order_acquire); }
  const TensorType& droppable_type() const;
  void Pin() const;

  uint64_t version_ = 1;
  bool is_tensor_ = false;
  bool is_parameter_ = false;
  mutable std::atomic<bool> may_drop_ = false;
  mutable Tensor tensor_;  // While may_drop_, the lock of droppable_ guards it.
  std::shared_ptr<Droppable> droppable_;
  std::any object_;
  mutable std::mutex derived_mutex_;
  mutable std::map<std::string, Cached> derived_;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_BLOB_H_
