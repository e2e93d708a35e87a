#include "doppio/core/tensor.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "doppio/core/error.h"

namespace doppio {
namespace {

// Room to spare, so that a growing sequence seldom moves.
int64_t Grown(int64_t capacity, int64_t needed) {
  return std::max(needed, capacity + capacity / 4);
}

}  // namespace

std::string TensorType::ToString() const {
  return fmt::format("{} {}", dtype, shape);
}

Tensor::Tensor(DType dtype, const Shape& shape, const Memory& memory) {
  Reset({dtype, shape}, memory);
}

Tensor Tensor::Zeros(DType dtype, const Shape& shape) {
  Tensor tensor(dtype, shape);
  std::memset(tensor.data_, 0, tensor.bytes());
  return tensor;
}

Tensor Tensor::Borrow(DType dtype, const Shape& shape, void* data,
                      const Memory& memory) {
  Tensor tensor;
  tensor.type_ = {dtype, shape};
  tensor.memory_ = &memory;
  tensor.data_ = data;
  return tensor;
}

Tensor::Tensor(const Tensor& other) { *this = other; }

Tensor& Tensor::operator=(const Tensor& other) {
  if (this == &other) return *this;
  if (!owned_) data_ = nullptr;  // Borrowed memory is not ours to overwrite.
  Reset(other.type_, *other.memory_);
  if (data_ != other.data_) {
    CopyBytes(*memory_, other.data_, *memory_, data_, bytes());
  }
  return *this;
}

Tensor::Tensor(Tensor&& other) noexcept { *this = std::move(other); }

Tensor& Tensor::operator=(Tensor&& other) noexcept {
  static const TensorType kEmpty = Tensor().type();
  type_ = std::exchange(other.type_, kEmpty);
  memory_ = std::exchange(other.memory_, &HostMemory());
  data_ = std::exchange(other.data_, nullptr);
  capacity_ = std::exchange(other.capacity_, 0);
  owned_ = std::exchange(other.owned_, nullptr);
  return *this;
}

void Tensor::Reshape(const Shape& shape) {
  DOPPIO_ENFORCE(shape.size() == size(), "cannot reshape {} to {}", type_.shape,
                 shape);
  type_.shape = shape;
}

void Tensor::Reset(const TensorType& type, const Memory& memory) {
  const bool fits = owned_ ? type.bytes() <= capacity_ : data_ && type == type_;
  if (!fits || &memory != memory_) {
    const int64_t capacity =
        fits ? type.bytes() : Grown(capacity_, type.bytes());
    owned_ = AllocateBuffer(capacity, memory);
    data_ = owned_.get();
    capacity_ = capacity;
    memory_ = &memory;
  }
  type_ = type;
}

void Tensor::Reserve(int64_t bytes) {
  if (owned_ && bytes <= capacity_) return;
  const int64_t capacity = Grown(capacity_, std::max(bytes, this->bytes()));
  Buffer larger = AllocateBuffer(capacity, *memory_);
  CopyBytes(*memory_, data_, *memory_, larger.get(), this->bytes());
  owned_ = std::move(larger);
  data_ = owned_.get();
  capacity_ = capacity;
}

Tensor Tensor::To(const Memory& memory) const {
  const Memory* host = &HostMemory();
  if (memory_ != host && &memory != host && &memory != memory_) {
    return To(*host).To(memory);
  }
  Tensor copy(dtype(), shape(), memory);
  CopyBytes(*memory_, data_, memory, copy.data_, bytes());
  return copy;
}

Tensor Tensor::Cast(DType dtype) const {
  EnforceHolds(type_.dtype);
  Tensor result(dtype, shape());
  CastElements(type_.dtype, data_, dtype, result.data_, size());
  return result;
}

bool Tensor::operator==(const Tensor& other) const {
  EnforceHolds(dtype());
  other.EnforceHolds(other.dtype());
  return type_ == other.type_ &&
         (size() == 0 || std::memcmp(data_, other.data_, bytes()) == 0);
}

void Tensor::EnforceHolds(DType dtype) const {
  DOPPIO_ENFORCE(dtype == type_.dtype, "the tensor holds {}, not {}",
                 type_.dtype, dtype);
  DOPPIO_ENFORCE(memory_ == &HostMemory(), "the tensor is not on the host");
}

void Tensor::EnforceSize(int64_t count) const {
  DOPPIO_ENFORCE(count == size(), "shape {} takes {} values, got {}", shape(),
                 size(), count);
}

}  // namespace doppio
