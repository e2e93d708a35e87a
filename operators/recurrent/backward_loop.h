#ifndef DOPPIO_OPERATORS_RECURRENT_BACKWARD_LOOP_H_
#define DOPPIO_OPERATORS_RECURRENT_BACKWARD_LOOP_H_

#include "doppio/core/builder.h"
#include "doppio/operators/kernels/recurrent.h"

namespace doppio::recurrent {

// The inputs of a gradient operator. Those that are optional may be none.
struct BackwardInputs {
  Value x, w, r, lengths, h0, c0, y, gates, dy, dh, dc, dgates;
};

// The backward pass as Scans, which can be differentiated again. Returns the
// gradients of X, W, R, B, h0 and, for an LSTM, c0.
Values WriteBackwardLoops(Builder& b, const kernels::RecurrentSizes& form,
                          const BackwardInputs& in);

}  // namespace doppio::recurrent

#endif  // DOPPIO_OPERATORS_RECURRENT_BACKWARD_LOOP_H_
