#include "doppio/workspace/serving/c_support.h"

#include <algorithm>
#include <new>

namespace doppio::serving {
namespace {

static_assert(DOPPIO_MAX_RANK == Shape::kMaxRank);
static_assert(DOPPIO_COMPLEX64 == static_cast<int>(DType::kComplex64) &&
              DOPPIO_INT32 == static_cast<int>(DType::kInt32) &&
              DOPPIO_BOOL == static_cast<int>(DType::kBool));
static_assert(DOPPIO_ERROR_INVALID == static_cast<int>(ErrorCode::kInvalid));
static_assert(DOPPIO_ERROR_NOT_FOUND == static_cast<int>(ErrorCode::kNotFound));
static_assert(DOPPIO_ERROR_FILE == static_cast<int>(ErrorCode::kFile));
static_assert(DOPPIO_ERROR_OUT_OF_MEMORY ==
              static_cast<int>(ErrorCode::kOutOfMemory));
static_assert(DOPPIO_ERROR_NOT_FINITE ==
              static_cast<int>(ErrorCode::kNotFinite));
static_assert(DOPPIO_ERROR_SINGULAR == static_cast<int>(ErrorCode::kSingular));
static_assert(DOPPIO_ERROR_OUT_OF_RANGE ==
              static_cast<int>(ErrorCode::kOutOfRange));
static_assert(DOPPIO_ERROR_NO_GRADIENT ==
              static_cast<int>(ErrorCode::kNoGradient));

thread_local std::string last_message;
thread_local const char* last_error = "";
thread_local int last_code = 0;

}  // namespace

void RecordFailure() noexcept {
  try {
    try {
      throw;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      last_message = error.what();
      last_error = last_message.c_str();
      const auto* ours = dynamic_cast<const Error*>(&error);
      last_code = ours ? static_cast<int>(ours->code()) : DOPPIO_ERROR_INVALID;
    }
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
    last_code = DOPPIO_ERROR_OUT_OF_MEMORY;
  } catch (...) {
    last_error = "an operator threw something that is no std::exception";
    last_code = DOPPIO_ERROR_INVALID;
  }
}

Descriptions Listed(const doppio_tensor* tensors, size_t count) {
  DOPPIO_ENFORCE(tensors || count == 0, "a list of {} tensors is NULL", count);
  for (size_t i = 0; i < count; ++i)
    NotNull(tensors[i].name, "a tensor's name");
  return {tensors, count};
}

Tensor Borrowed(const doppio_tensor& t) {
  return InContext(t.name, [&] {
    DOPPIO_ENFORCE(t.dtype >= 0 && t.dtype < kNumDTypes, "{} is no dtype",
                   t.dtype);
    DOPPIO_ENFORCE(t.rank >= 0 && t.rank <= DOPPIO_MAX_RANK,
                   "the rank must be from 0 to {}, got {}", DOPPIO_MAX_RANK,
                   t.rank);
    const Shape shape(std::span<const int64_t>(t.shape, t.rank));
    DOPPIO_ENFORCE(t.data || shape.size() == 0, "the data of {} is NULL",
                   shape);
    return Tensor::Borrow(static_cast<DType>(t.dtype), shape, t.data);
  });
}

void Describe(const TensorType& type, doppio_tensor& description) {
  description.dtype = static_cast<int32_t>(type.dtype);
  description.rank = type.shape.rank();
  std::ranges::copy(type.shape, description.shape);
}

}  // namespace doppio::serving

const char* doppio_last_error() { return doppio::serving::last_error; }

int doppio_last_error_code() { return doppio::serving::last_code; }
