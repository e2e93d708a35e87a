#ifndef DOPPIO_CORE_BLOB_H_
#define DOPPIO_CORE_BLOB_H_

#include <any>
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

  // Throws unless it holds a tensor.
  const Tensor& tensor() const {
    DOPPIO_ENFORCE(is_tensor_, "the blob holds no tensor");
    return tensor_;
  }
  // Makes it hold a tensor, and raises the version. Ask again for each change:
  // one made through a reference kept over a run may go unnoticed.
  Tensor& mutable_tensor() {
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

 private:
  struct Cached {
    uint64_t version = 0;
    Tensor tensor;
  };

  uint64_t version_ = 1;
  bool is_tensor_ = false;
  bool is_parameter_ = false;
  Tensor tensor_;
  std::any object_;
  mutable std::mutex derived_mutex_;
  mutable std::map<std::string, Cached> derived_;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_BLOB_H_
