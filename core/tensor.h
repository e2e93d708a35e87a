#ifndef DOPPIO_CORE_TENSOR_H_
#define DOPPIO_CORE_TENSOR_H_

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "doppio/core/dtype.h"
#include "doppio/core/export.h"
#include "doppio/core/shape.h"
#include "doppio/core/sys/memory.h"

namespace doppio {

// What is known of a tensor before it has values.
struct DOPPIO_EXPORT TensorType {
  DType dtype = DType::kFloat32;
  Shape shape;

  int64_t bytes() const { return shape.size() * SizeOf(dtype); }
  bool operator==(const TensorType&) const = default;
  std::string ToString() const;  // "float32 [4, 3]"
};

// A dense row-major array. It is a value, like std::vector: a copy owns its own
// elements. Const methods are safe from several threads.
class DOPPIO_EXPORT Tensor {
 public:
  Tensor() = default;  // float32 [0]
  // The elements are not initialised.
  Tensor(DType dtype, const Shape& shape, const Memory& memory = HostMemory());

  template <class T>
  static Tensor Of(const Shape& shape, const std::vector<T>& values) {
    Tensor tensor(kDTypeOf<T>, shape);
    tensor.EnforceSize(static_cast<int64_t>(values.size()));
    std::copy(values.begin(), values.end(), tensor.data<T>());
    return tensor;
  }
  template <class T>
  static Tensor Scalar(T value) {
    return Of<T>({}, {value});
  }
  static Tensor Zeros(DType dtype, const Shape& shape);
  // Uses the caller's memory, which must outlive the tensor and be aligned for
  // its element type.
  static Tensor Borrow(DType dtype, const Shape& shape, void* data,
                       const Memory& memory = HostMemory());

  Tensor(const Tensor& other);
  // Keeps this tensor's own buffer if that is large enough.
  Tensor& operator=(const Tensor& other);
  Tensor(Tensor&& other) noexcept;
  Tensor& operator=(Tensor&& other) noexcept;

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int64_t size() const { return type_.shape.size(); }
  int64_t bytes() const { return type_.bytes(); }
  const Memory& memory() const { return *memory_; }
  bool owns_elements() const { return owned_ != nullptr; }

  void* raw() { return data_; }
  const void* raw() const { return data_; }

  // These throw unless the tensor is on the host and holds T.
  template <class T>
  T* data() {
    EnforceHolds(kDTypeOf<T>);
    return static_cast<T*>(data_);
  }
  template <class T>
  const T* data() const {
    EnforceHolds(kDTypeOf<T>);
    return static_cast<const T*>(data_);
  }
  template <class T>
  std::span<T> values() {
    return {data<T>(), static_cast<size_t>(size())};
  }
  template <class T>
  std::span<const T> values() const {
    return {data<T>(), static_cast<size_t>(size())};
  }
  template <class T>
  std::vector<T> ToVector() const {
    return std::vector<T>(data<T>(), data<T>() + size());
  }

  // Gives the same elements another shape of the same size.
  void Reshape(const Shape& shape);
  // Changes the type. Allocates, and leaves the elements unspecified, only if
  // the tensor's own buffer is too small or in another memory; one that borrows
  // goes on doing so only if nothing changes. A buffer that is outgrown is
  // replaced by one at least a quarter larger.
  void Reset(const TensorType& type, const Memory& memory = HostMemory());
  // Keeps the elements, in a buffer of its own that has room for `bytes`.
  void Reserve(int64_t bytes);

  Tensor To(const Memory& memory) const;
  // On the host. Complex to real keeps the real part; real to integer truncates
  // and saturates, and NaN becomes 0.
  Tensor Cast(DType dtype) const;

  // Whether the types and all bits are the same. On the host.
  bool operator==(const Tensor& other) const;

 private:
  void EnforceHolds(DType dtype) const;
  void EnforceSize(int64_t count) const;

  TensorType type_ = {DType::kFloat32, {0}};
  const Memory* memory_ = &HostMemory();
  void* data_ = nullptr;
  Buffer owned_;
  int64_t capacity_ = 0;  // Bytes of owned_.
};

// The elements as Tensor::Cast converts them. Both arrays are on the host.
DOPPIO_EXPORT void CastElements(DType from_dtype, const void* from,
                                DType to_dtype, void* to, int64_t count);

}  // namespace doppio

#endif  // DOPPIO_CORE_TENSOR_H_
