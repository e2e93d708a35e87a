// Which steps of a padded batch lie within each row's length.

#ifndef DOPPIO_OPERATORS_KERNELS_SEQUENCE_MASK_H_
#define DOPPIO_OPERATORS_KERNELS_SEQUENCE_MASK_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/core/error.h"
#include "doppio/operators/kernels/dispatch.h"
#include "doppio/operators/kernels/indices.h"
#include "doppio/operators/kernels/launch.h"

namespace doppio::kernels {

struct SequenceLengths {
  constexpr int64_t Of(int64_t row) const {
    return data ? IndexAt(data, wide, row) : steps;
  }
  constexpr bool IsBad(int64_t row) const {
    return Of(row) < 0 || Of(row) > steps;
  }

  const void* data;  // [batch], or null if every row has all steps.
  bool wide;         // int64, or else int32.
  int64_t steps, batch;
};

[[noreturn]] inline void FailOnLength(int64_t length, int64_t row,
                                      int64_t steps) {
  Fail(ErrorCode::kOutOfRange,
       "lengths[{}] is {}, but must be from 0 to X's {} steps", row, length,
       steps);
}

namespace cpu {
template <class T>
void MaskSteps(const Context& ctx, const SequenceLengths& lengths, T* mask) {
  const Launch launch(ctx);
  for (int64_t row = 0; lengths.data && row < lengths.batch; ++row) {
    if (lengths.IsBad(row)) FailOnLength(lengths.Of(row), row, lengths.steps);
  }
  for (int64_t e = 0; e < lengths.steps * lengths.batch; ++e)
    mask[e] = e / lengths.batch < lengths.Of(e % lengths.batch);
}
}  // namespace cpu

template <class T>
class SequenceKernels {
 public:
  virtual ~SequenceKernels() = default;
  virtual void MaskSteps(const SequenceLengths& lengths, T* mask) = 0;
};

// The mask is [steps, batch]. Throws for the first length that is bad.
template <class T>
void MaskSteps(const Context& ctx, const SequenceLengths& lengths, T* mask) {
  Dispatch(ctx, cpu::MaskSteps<T>, &SequenceKernels<T>::MaskSteps, lengths,
           mask);
}

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_SEQUENCE_MASK_H_
