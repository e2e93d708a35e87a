// The parameters of an operator's Run and Reference. Inputs and outputs each
// come in the schema's order. None owns memory or outlives the call.
//
//   In<T>     one input, which must hold T     Out<T>     one output of Run
//   Indices   one input of int32 or int64      AnyOut     one, of any type
//   AnyIn     one input of any type            Result<T>  one of Reference
//   Each<V>   all the remaining ones of kind V, for a variadic port
//   Random    this operator's random numbers for this run

#ifndef DOPPIO_CORE_VIEW_H_
#define DOPPIO_CORE_VIEW_H_

#include <cstdint>

#include "doppio/core/dtype.h"
#include "doppio/core/shape.h"
#include "doppio/core/tensor.h"

namespace doppio {

// A tensor as the executor hands it to an operator. It owns nothing.
struct TensorView {
  static constexpr TensorType kNoType = {};

  void* data = nullptr;
  const TensorType* type = &kNoType;
  bool present = false;
  const void* derived = nullptr;
};

namespace internal {

class ViewBase {
 public:
  explicit ViewBase(const TensorView* view) : view_(view) {}
  DType dtype() const { return view_->type->dtype; }
  const Shape& shape() const { return view_->type->shape; }
  int64_t size() const { return shape().size(); }
  int64_t dim(int64_t axis) const { return shape()[axis]; }
  int64_t bytes() const { return view_->type->bytes(); }

 protected:
  const TensorView* view_;
};

}  // namespace internal

class AnyIn : public internal::ViewBase {
 public:
  using ViewBase::ViewBase;
  // False for an optional input that was left out. Its data is then null.
  bool present() const { return view_->present; }
  const void* raw() const { return view_->data; }
  // What Shapes::Derive asked for, or null.
  const void* derived() const { return view_->derived; }
};

template <class T>
class In : public AnyIn {
 public:
  using AnyIn::AnyIn;
  const T* data() const { return static_cast<const T*>(raw()); }
  const T& operator[](int64_t i) const { return data()[i]; }
};

class Indices : public AnyIn {
 public:
  using AnyIn::AnyIn;
  int64_t operator[](int64_t i) const {
    return dtype() == DType::kInt32 ? static_cast<const int32_t*>(raw())[i]
                                    : static_cast<const int64_t*>(raw())[i];
  }
};

// Run must write every element of an output that is wanted.
class AnyOut : public internal::ViewBase {
 public:
  using ViewBase::ViewBase;
  // False for an optional output that nobody reads. Its data is then null.
  bool wanted() const { return view_->present; }
  void* raw() const { return view_->data; }
};

template <class T>
class Out : public AnyOut {
 public:
  using AnyOut::AnyOut;
  T* data() const { return static_cast<T*>(raw()); }
  T& operator[](int64_t i) const { return data()[i]; }
};

// A reference gives each output its shape, so that a wrong shape rule shows.
// It may write all outputs, wanted or not.
template <class T>
class Result {
 public:
  explicit Result(Tensor* tensor) : tensor_(tensor) {}
  // Fills it with zeros.
  void Resize(const Shape& shape) const {
    *tensor_ = Tensor::Zeros(kDTypeOf<T>, shape);
  }
  const Shape& shape() const { return tensor_->shape(); }
  int64_t size() const { return tensor_->size(); }
  T* data() const { return static_cast<T*>(tensor_->raw()); }
  T& operator[](int64_t i) const { return data()[i]; }

 private:
  Tensor* tensor_;
};

namespace internal {
template <class View>
struct Viewed {
  using Type = const TensorView;
};
template <class T>
struct Viewed<Result<T>> {
  using Type = Tensor;
};
}  // namespace internal

template <class View>
class Each {
 public:
  Each(typename internal::Viewed<View>::Type* first, int count)
      : first_(first), count_(count) {}
  int size() const { return count_; }
  View operator[](int64_t i) const { return View(first_ + i); }

 private:
  typename internal::Viewed<View>::Type* first_;
  int count_;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_VIEW_H_
